/* SPDX-License-Identifier: Apache-2.0 */
/* The locks of flock() and fcntl(), which the store keeps so that they bind every client. */
#ifndef VOLUME_LOCKS_LOCK_H
#define VOLUME_LOCKS_LOCK_H

#include "volume/node.h"

enum {
	LOCK_HELD_HERE = 1, /* by another owner in this mount */
	LOCK_HELD_ELSEWHERE
};

/* lock.c. Returns 0, one of the above, or an error. */
int lock_try(struct volume *volume, struct tree_file file, const struct tree_lock *lock);
/* After the last attempt, which may have left a file open for nothing. */
void lock_free_unused_set(struct volume *volume, struct tree_file file,
			  const struct tree_lock *lock);
/* After a failover, in which the keeper may have held a lock that was already noted as given up. */
void lock_free_unused_sets(struct vnode *node);
void lock_drop_owner(struct vnode *node, uint64_t owner, bool is_flock);
/* The kernel tells of no other end to the locks of an open file description. */
void lock_drop_handle(struct vnode *node, uint64_t handle);
/* Unless @force, only if the kernel has forgotten the node. */
void lock_drop_all(struct vnode *node, bool force);

int volume_test_lock(struct tree *tree, struct tree_file file, struct tree_lock *lock);

/* wait.c */
/* The caller frees it, after volume_finish_waiters(). */
int waiters_new(struct volume *volume, struct waiters **out);
/* A lock in this mount has been released. */
void waiters_wake(struct waiters *waiters);
void volume_set_lock(struct tree *tree, struct tree_file file, const struct tree_lock *lock,
		     const struct tree_waiter *waiter);
void volume_finish_interrupted(struct tree *tree);
void volume_finish_waiters(struct tree *tree);

#endif
