/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One owner's locks of one kind on one file: the store has them, and the ledger lists them.
 * Every call is made under vnode.locksets_lock.
 */
#ifndef VOLUME_LOCKS_LOCKSET_H
#define VOLUME_LOCKS_LOCKSET_H

#include "volume/node.h"

struct held_range {
	LIST_ENTRY(held_range) link;
	struct lock_cell *cell;
};

struct lockset {
	LIST_ENTRY(lockset) link;
	struct vnode *node;
	uint64_t owner;
	uint64_t handle; /* through which it last took a lock */
	bool is_flock;
	struct store_locker *locker; /* NULL if no other client can reach the file */
	struct lock_cell *cell; /* NULL unless a successor must know more than the ranges */
	LIST_HEAD(, held_range) ranges;
};

struct tree_lock lockset_lock_of(const struct lock_cell *cell);
struct lockset *lockset_find(struct vnode *node, uint64_t owner, bool is_flock);
/* The lockset that @lock is for, which is made for @handle if need be. */
int lockset_get(const struct vref *ref, const struct tree_lock *lock, uint64_t handle,
		struct lockset **out);
/* It takes a predecessor's @cell. No lockset is made if the keeper no longer has its descriptor. */
void lockset_restore(struct vnode *node, struct lock_cell *cell);
/* Free it, and drop the keeper's descriptor for it. @cell may be NULL. */
void lockset_cell_free(struct volume *volume, struct lock_cell *cell);
/* Note that an open without a handle has lost its flock. That lasts until lockset_free(). */
void lockset_mark_lost(struct vnode *node, uint64_t owner);
/* It accepts NULL. */
bool lockset_is_lost(const struct lockset *lockset);
/* It releases the locks. */
void lockset_free(struct lockset *lockset);
/* Whether another owner in this mount has a conflicting lock. If so, @lock becomes that one's. */
bool lockset_find_conflict(struct vnode *node, struct tree_lock *lock);
/* These two ask the store. The first gives -EAGAIN for a conflict. */
int lockset_set(struct lockset *lockset, const struct tree_lock *lock);
int lockset_test(struct lockset *lockset, struct tree_lock *lock);

#endif
