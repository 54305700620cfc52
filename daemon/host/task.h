/* SPDX-License-Identifier: Apache-2.0 */
/* What /proc says about a thread of another process. Ids are those of this user namespace. */
#ifndef HOST_TASK_H
#define HOST_TASK_H

#include <stdint.h>
#include <sys/types.h>

#include "host/idmap.h"

/* The fixed inode number of the initial user namespace. It is newer than some systems' headers. */
#define USER_NS_INIT_INO 0xEFFFFFFDU

struct task_rights {
	uid_t fsuid;
	gid_t fsgid;
	uint64_t capabilities; /* the effective ones, in the thread's own user namespace */
	bool has_group;
	bool is_kernel_thread;
};

/* @rights says whether @group is one of its supplementary groups. */
int task_read_rights(pid_t task, gid_t group, struct task_rights *rights);
/* These two are false if that cannot be told. */
bool task_is_in_initial_namespace(pid_t task);
/* Whether its user namespace has the id, so that its capabilities apply to that id's files. */
bool task_maps_id(pid_t task, enum id_kind kind, uint32_t id);
/* What an id of its user namespace is in this one, or IDMAP_NONE. */
uint32_t task_id_outside(pid_t task, enum id_kind kind, uint32_t inside);
/* The number by which listmount() knows its mount namespace, or 0. */
uint64_t task_mount_namespace(pid_t task);
/* Whether it is exiting, or a fatal signal is pending. */
bool task_is_dying(pid_t task);
/* The system call in which it sleeps. -EAGAIN: it runs, or sleeps in none. Safe after fork(). */
long task_sleeping_call(pid_t task);
/* 1 if it awaits a FUSE reply, or else 0. -EAGAIN: it runs. -EACCES: the daemon may not know. */
int task_waits_for_fuse(pid_t task);

#endif
