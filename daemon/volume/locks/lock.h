/* SPDX-License-Identifier: Apache-2.0 */
/* The locks of flock() and fcntl(), which the store keeps so that they bind every client. */
#ifndef VOLUME_LOCKS_LOCK_H
#define VOLUME_LOCKS_LOCK_H

#include "volume/node.h"

enum {
	LOCK_HELD_HERE = 1, /* by another owner in this mount */
	LOCK_HELD_ELSEWHERE
};

/* Returns 0, one of the above, or an error. */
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

#endif
