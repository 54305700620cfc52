/* SPDX-License-Identifier: Apache-2.0 */
/* Who owns an object in the eyes of a thread that may reach it through an id-mapped mount. */
#ifndef HOST_TASK_MOUNTS_H
#define HOST_TASK_MOUNTS_H

#include <stddef.h>
#include <sys/types.h>

/* IDMAP_NONE for an id that a mount's map leaves out. */
struct owners {
	uid_t uid;
	gid_t gid;
};

/*
 * What the tenantfs mounts in the thread's mount namespace turn @unmapped into, each result once.
 * Returns their number, which is 0 if it cannot be told. The caller frees @mapped. It takes Linux
 * 6.11, and sends no request to any filesystem.
 */
size_t task_mounts_map_owners(pid_t task, struct owners unmapped, struct owners **mapped);

#endif
