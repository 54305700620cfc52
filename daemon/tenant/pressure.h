/* SPDX-License-Identifier: Apache-2.0 */
/* Giving memory back, from the high watermark down to the low one. */
#ifndef TENANT_PRESSURE_H
#define TENANT_PRESSURE_H

#include "tenant/tenant.h"

struct pressure {
	unsigned int backoff, turns; /* only pressure_watch() uses these */
	_Atomic uint64_t reliefs; /* how often it has found the high watermark passed */
};

/* Returns the milliseconds until it wants to be called again. */
unsigned int pressure_watch(struct pressure *pressure, struct tenant *tenant);

#endif
