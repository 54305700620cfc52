/* SPDX-License-Identifier: Apache-2.0 */
/* Putting a setting into effect. Once the daemon has threads, call these under settings.lock. */
#ifndef TENANT_LIMITS_H
#define TENANT_LIMITS_H

#include <sched.h>

#include "tenant/tenant.h"

struct limits {
	struct tenant *tenant;
	cpu_set_t first_cpus; /* what the daemon started with */
	uint64_t memory; /* what the maps have been fitted to */
};

/* Once the daemon is in its cgroup. Returns the memory limit that it will have, or UINT64_MAX. */
uint64_t limits_open(struct limits *limits, struct tenant *tenant, const struct config *config);
/* Take back what this daemon, or one that was killed, has written to a cgroup. */
void limits_restore(struct tenant *tenant);
/* @key is a live one. An error means that the host cannot enforce it. */
int limits_apply(struct limits *limits, const struct config *config, enum config_key key,
		 struct error *error);
/* Fit the daemon's caches to its memory limit, which others may have changed. */
void limits_refit(struct limits *limits, const struct config *config);
/* How many entries of the maps fit in @memory. */
uint32_t limits_map_entries(const struct config *config, uint64_t memory);

#endif
