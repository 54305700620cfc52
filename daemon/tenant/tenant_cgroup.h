/* SPDX-License-Identifier: Apache-2.0 */
/* The tenant's cgroup, which the daemon lives in. */
#ifndef TENANT_TENANT_CGROUP_H
#define TENANT_TENANT_CGROUP_H

#include <limits.h>

#include "base/error.h"

struct tenant_cgroup {
	char dir[PATH_MAX]; /* empty for @missing */
	struct error missing;
	bool is_own; /* the daemon has made it */
	char made[PATH_MAX]; /* @dir, a leaf in it, or empty: what to remove at the end */
	char origin[PATH_MAX]; /* where the daemon started */
};

/* Before any thread starts. With an empty @named it makes one, and cannot fail. */
int tenant_cgroup_enter(struct tenant_cgroup *cgroup, const char *tenant, const char *named,
			struct error *error);
void tenant_cgroup_leave(struct tenant_cgroup *cgroup);
/* Whether @named, as a mount gave it, is this cgroup. */
int tenant_cgroup_check(const struct tenant_cgroup *cgroup, const char *named, struct error *error);
/* Write one of its files, such as cpu.weight. In a cgroup of its own it enables the controller. */
int tenant_cgroup_set(const struct tenant_cgroup *cgroup, const char *file, const char *value,
		      struct error *error);

#endif
