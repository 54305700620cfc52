/* SPDX-License-Identifier: Apache-2.0 */
/* A tenant's daemon as a whole: its start, its periodic work and its end. */
#ifndef TENANT_DAEMON_H
#define TENANT_DAEMON_H

#include "tenant/pressure.h"
#include "tenant/settings.h"

struct daemon {
	struct tenant tenant;
	struct settings settings;
	struct pressure pressure;
	char cache_path[PATH_MAX], pin_path[PATH_MAX];
	int cache_fd; /* -1 for @no_cache */
	struct error no_cache, no_pins;
	struct periodic housekeeper, joiner, memory_watcher, prober;
	unsigned int housekeeper_turns;
};

/*
 * Returns the control socket. @cgroup, unless it is NULL, takes the place of the configured one.
 * -EBUSY: the tenant has another daemon. Call daemon_close() whatever the result, but not in a
 * successor that has failed: the next one needs what that would remove.
 */
int daemon_open(struct daemon *daemon, const char *name, const char *cgroup, bool is_successor,
		struct error *error);
/*
 * Instead of that: wait for a tenant that is ending, and remove what it has left. An error leaves
 * its text. False as from daemon_close().
 */
bool daemon_reclaim(struct daemon *daemon, const char *name, struct error *error);
/*
 * Remove the files and pins. False if a mount or a client is left, or Ceph does not answer. The
 * process must then _exit().
 */
bool daemon_close(struct daemon *daemon, bool has_clients);

#endif
