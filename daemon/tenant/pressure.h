/* SPDX-License-Identifier: Apache-2.0 */
/* Giving memory back, from the high watermark down to the low one. */
#ifndef TENANT_PRESSURE_H
#define TENANT_PRESSURE_H

#include "tenant/tenant.h"

struct pressure {
	struct tenant *tenant;
	unsigned int backoff, turns; /* only pressure_watch() uses these */
	_Atomic uint64_t reliefs; /* how often it has found the high watermark passed */
};

/* A periodic_work_t, for a struct pressure. */
unsigned int pressure_watch(void *context);

#endif
