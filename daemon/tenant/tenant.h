/* SPDX-License-Identifier: Apache-2.0 */
/* What all of a tenant's mounts share. */
#ifndef TENANT_TENANT_H
#define TENANT_TENANT_H

#include <sys/queue.h>

#include "proto/config.h"
#include "tenant/accounts.h"
#include "tenant/periodic.h"
#include "tenant/cluster.h"
#include "tenant/failover.h"
#include "tenant/tenant_cgroup.h"
#include "tenant/limits.h"
#include "tenant/pressure.h"
#include "tenant/settings.h"
#include "fuse/pool.h"
#include "image/image_table.h"

struct tenant {
	const char *name;
	struct config config; /* as the daemon started; see @settings for the keys that change */
	struct settings settings;
	struct limits limits; /* settings.lock */
	struct tenant_cgroup cgroup;
	struct accounts accounts;
	struct failover failover;
	char run_path[PATH_MAX], cache_path[PATH_MAX], pin_path[PATH_MAX];
	int run_fd; /* locked for as long as the daemon or its keeper lives */
	int cache_fd; /* -1 for @no_cache */
	struct fusebpf *fb; /* NULL for @no_fast_path */
	struct error no_cache, no_pins, no_fast_path;
	struct cache *cache;
	struct image_table *images;
	struct pool *pool;
	struct cluster cluster;
	struct periodic saver, watcher, steward, prober;
	unsigned int steward_turns; /* its own */
	struct pressure pressure;

	pthread_mutex_t lock; /* never held across I/O on a store */
	pthread_cond_t changed;
	TAILQ_HEAD(, mount) mounts; /* lock; those that are served, or are being taken down */
	unsigned int mount_count; /* lock; those that are being prepared, too */
	struct error lost; /* lock; a failed sync at an unmount, until it is reported */
	bool has_served; /* lock */
	bool stopping; /* lock */
};

/*
 * Returns the control socket. @cgroup, unless it is NULL, takes the place of the configured one.
 * -EBUSY: the tenant has another daemon. Call tenant_close() whatever the result, but not in a
 * successor that has failed: the next one needs what that would remove.
 */
int tenant_open(struct tenant *tenant, const char *name, const char *cgroup, bool is_successor,
		struct error *error);
/*
 * Instead of that: wait for a tenant that is ending, and remove what it has left. An error leaves
 * its text. False as from tenant_close().
 */
bool tenant_reclaim(struct tenant *tenant, const char *name, struct error *error);
/* Under tenant.lock. */
void tenant_note_served(struct tenant *tenant);
/* Remove the files and pins. With mounts left, or Ceph silent, the process must then _exit(). */
bool tenant_close(struct tenant *tenant);

#endif
