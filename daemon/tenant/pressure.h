/* SPDX-License-Identifier: Apache-2.0 */
/* Giving memory back, from the high watermark down to the low one. */
#ifndef TENANT_PRESSURE_H
#define TENANT_PRESSURE_H

#include <stdint.h>

struct tenant;

struct pressure {
	unsigned int backoff, turns; /* its task's */
	_Atomic uint64_t reliefs; /* how often it has found the high watermark passed */
};

/* A task. */
unsigned int pressure_watch(struct tenant *tenant);

#endif
