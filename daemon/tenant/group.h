/* SPDX-License-Identifier: Apache-2.0 */
/* The tenant's cgroup, which the daemon lives in. */
#ifndef TENANT_GROUP_H
#define TENANT_GROUP_H

#include <limits.h>
#include <stdbool.h>

#include "base/error.h"

struct group {
	char dir[PATH_MAX]; /* empty for @missing */
	struct error missing;
	bool is_own; /* the daemon has made it */
	char made[PATH_MAX]; /* @dir, a leaf in it, or empty: what to remove at the end */
	char origin[PATH_MAX]; /* where the daemon started */
};

/* Before any thread starts. Failing to make a cgroup is no error, but failing to enter @named is. */
int group_enter(struct group *group, const char *tenant, const char *named, struct error *error);
void group_leave(struct group *group);
/* Whether @named, as a mount gave it, is this cgroup. */
int group_check(const struct group *group, const char *named, struct error *error);
/* Write one of its files, such as cpu.weight. In a cgroup of its own it enables the controller. */
int group_set(const struct group *group, const char *file, const char *value, struct error *error);

#endif
