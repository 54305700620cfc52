/* SPDX-License-Identifier: Apache-2.0 */
/* The tenant's accounting in BPF. Each part may be missing, and then has its reason. */
#ifndef TENANT_ACCOUNTS_H
#define TENANT_ACCOUNTS_H

#include <stdatomic.h>

#include "base/error.h"
#include "host/traffic.h"
#include "fusebpf_meter.h"

struct tenant;

struct accounts {
	struct fusebpf_meter *meter; /* NULL for @no_meter */
	struct error no_meter, no_traffic;
	struct error no_requests, no_passthrough; /* settings.lock */
	ino_t containers; /* settings.lock; the cgroup that was last tried, or 0 */
	bool is_held_back; /* settings.lock; its probes wait for accounts_catch_up() */
	bool is_starting; /* settings.lock; ... or, in a first daemon, for accounts_start() */
	bool is_on; /* tenant.lock; whether the fast path counts */
	struct fusebpf_usage inherited; /* what earlier daemons of the tenant counted */
};

/* After entering the tenant's cgroup, and before any socket is made. */
void accounts_open(struct tenant *tenant);
/* Unless it is @for_good, the counts stay for the next daemon. */
void accounts_close(struct tenant *tenant, bool for_good);
/* Start or stop all but the counting of traffic. Under settings.lock. */
void accounts_switch(struct tenant *tenant, bool on);
/* Loading the probes takes long, so a successor does it once its mounts are served. */
void accounts_catch_up(struct tenant *tenant);
/* A first daemon does it while its first mount is prepared. Returns once it has been done. */
void accounts_start(struct tenant *tenant);
/* Attach again if the containers' cgroup has been made, or made anew. Under settings.lock. */
void accounts_follow_containers(struct tenant *tenant);
/* The meter misses some of the tenant's totals, and a successor must not report less than this. */
void accounts_note_totals(struct tenant *tenant, const struct fusebpf_usage *totals);
/* Drop the rows of containers and mounts that are gone. */
void accounts_sweep(struct accounts *accounts);
struct traffic accounts_traffic(struct accounts *accounts);

#endif
