/* SPDX-License-Identifier: Apache-2.0 */
/* The tenant's accounting in BPF. Each part may be missing, and then has its reason. */
#ifndef TENANT_ACCOUNTS_H
#define TENANT_ACCOUNTS_H

#include <pthread.h>
#include <stdatomic.h>

#include "fusebpf_meter.h"
#include "host/traffic.h"
#include "tenant/tenant_cgroup.h"

/*
 * In the run-time directory: the struct fusebpf_usage that was last reported. The meter misses some
 * of the tenant's totals, and a successor must not report less than this.
 */
#define ACCOUNTS_TOTALS_FILE "totals"

struct accounts {
	struct fusebpf_meter *meter; /* NULL for @no_meter */
	struct error no_meter, no_traffic;
	struct fusebpf_usage inherited; /* what earlier daemons of the tenant counted */
	const char *containers; /* the cgroup that holds them */

	pthread_mutex_t lock; /* held while probes are loaded; guards the rest */
	struct error no_requests, no_passthrough;
	ino_t containers_id; /* of the cgroup that was last tried, or 0 */
	bool has_started;
	atomic_bool is_on; /* may be read without the lock */
};

/*
 * After entering @cgroup, and before any socket is made. It counts traffic at once. @no_pins is
 * empty if @pin_path can be used, and @containers for the root cgroup.
 */
void accounts_open(struct accounts *accounts, int run_fd, const char *pin_path,
		   const struct error *no_pins, const struct tenant_cgroup *cgroup,
		   const char *containers);
/* Loading the other probes takes long, so it waits for this. Returns once it has been done. */
void accounts_start(struct accounts *accounts);
/* Turn all but the counting of traffic on or off. */
void accounts_switch(struct accounts *accounts, bool on);
/* Call it every second or so. It attaches again if the containers' cgroup has been made anew. */
void accounts_watch(struct accounts *accounts);
/* Drop the rows of containers and mounts that are gone. */
void accounts_sweep(struct accounts *accounts);
struct traffic accounts_traffic(struct accounts *accounts);

#endif
