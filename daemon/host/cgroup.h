/* SPDX-License-Identifier: Apache-2.0 */
/* The cgroup v2 hierarchy. A cgroup's name is its path below the root, as /proc gives it. */
#ifndef HOST_CGROUP_H
#define HOST_CGROUP_H

#include <limits.h>
#include <stdint.h>

/* Where the hierarchy is mounted, or NULL. */
const char *cgroup_root(void);
/* The directory of @cgroup, which is a name or such a directory already. */
int cgroup_dir(const char *cgroup, char dir[PATH_MAX]);
int cgroup_own_dir(char dir[PATH_MAX]);
/* Returns a descriptor. -ENOTDIR: it exists, but is no cgroup. */
int cgroup_open(const char *dir);
int cgroup_write(const char *dir, const char *file, const char *text);
/* UINT64_MAX for "max", or if there is no such file. */
uint64_t cgroup_read_number(const char *dir, const char *file);
/* -ESTALE: that cgroup is gone. Only root may ask. */
int cgroup_name_of(uint64_t id, char name[PATH_MAX]);

#endif
