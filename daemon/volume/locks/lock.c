// SPDX-License-Identifier: Apache-2.0
#include "volume/locks/lock.h"

#include <fcntl.h>

#include "volume/locks/lockset.h"
#include "volume/recover/redo.h"

/* Under vnode.locksets_lock. Whoever has the lock next must find the writes, whatever dies. */
static void release(struct lockset *lockset)
{
	struct vnode *node = lockset->node;
	bool had_locks = !LIST_EMPTY(&lockset->ranges);

	if (had_locks)
		vredo_write_back(node, NULL);
	lockset_free(lockset);
	if (had_locks)
		waiters_wake(node->volume->waiters);
}

/* Under vnode.locksets_lock. */
static int unlock(struct vnode *node, const struct tree_lock *lock)
{
	struct lockset *lockset = lockset_find(node, lock->owner, lock->is_flock);
	int err;

	if (!lockset || LIST_EMPTY(&lockset->ranges))
		return 0;
	vredo_write_back(node, NULL);
	err = lockset_set(lockset, lock);
	waiters_wake(node->volume->waiters);
	return err;
}

/* Under vnode.locksets_lock. As in Linux, an upgrade unlocks first, so two cannot deadlock. */
static int prepare_flock(struct vnode *node, struct tree_lock lock)
{
	struct lockset *lockset = lockset_find(node, lock.owner, true);
	const struct held_range *held = lockset ? LIST_FIRST(&lockset->ranges) : NULL;

	if (!held || held->cell->type != F_RDLCK || lock.type != F_WRLCK)
		return 0;
	lock.type = F_UNLCK;
	return unlock(node, &lock);
}

/* Under vnode.locksets_lock. */
static int acquire(const struct vref *ref, uint64_t handle, const struct tree_lock *lock)
{
	struct volume *volume = ref->node->volume;
	struct tree_lock conflict = *lock;
	struct lockset *lockset;
	bool may_downgrade;
	int err = lock->is_flock ? prepare_flock(ref->node, *lock) : 0;

	if (err)
		return err;
	if (lockset_find_conflict(ref->node, &conflict))
		return LOCK_HELD_HERE;
	err = lockset_get(ref, lock, handle, &lockset);
	if (err)
		return err;
	may_downgrade = lock->type == F_RDLCK && !LIST_EMPTY(&lockset->ranges);
	if (may_downgrade)
		vredo_write_back(ref->node, NULL);
	lockset->handle = handle;
	err = lockset_set(lockset, lock);
	if (err)
		return err == -EAGAIN ? LOCK_HELD_ELSEWHERE : err;
	if (may_downgrade)
		waiters_wake(volume->waiters);
	/* The next read then finds what the last owner wrote. */
	if (volume->tree.is_shared)
		volume->kernel.expire(volume->kernel.context, ref->node->cell->id);
	return 0;
}

static bool is_broken(struct tree_file file, const struct vhandle *handle)
{
	return file.handle && (!handle || handle->cell->is_broken);
}

int lock_try(struct volume *volume, struct tree_file file, const struct tree_lock *lock)
{
	autovhandle struct vhandle *handle = vhandle_get(volume, file.handle);
	autovref struct vref ref = { 0 };
	int err = vref_get(volume, file.id, &ref);

	if (err)
		return err;
	guard(&ref.node->locksets_lock);
	if (lock->type == F_UNLCK)
		return unlock(ref.node, lock);
	if (handle && !lock->is_flock)
		handle->cell->range_owner = lock->owner;
	if (is_broken(file, handle) ||
	    lockset_is_lost(lockset_find(ref.node, lock->owner, lock->is_flock)))
		return -EIO;
	return acquire(&ref, file.handle, lock);
}

static bool is_unused(const struct lockset *lockset)
{
	return LIST_EMPTY(&lockset->ranges) && !lockset_is_lost(lockset);
}

void lock_free_unused_set(struct volume *volume, struct tree_file file,
			  const struct tree_lock *lock)
{
	autoput_vnode struct vnode *node = NULL;
	struct lockset *lockset;

	if (vnode_get(volume, file.id, &node))
		return;
	guard(&node->locksets_lock);
	lockset = lockset_find(node, lock->owner, lock->is_flock);
	if (lockset && is_unused(lockset))
		lockset_free(lockset);
}

void lock_free_unused_sets(struct vnode *node)
{
	guard(&node->locksets_lock);
	for (struct lockset *lockset = LIST_FIRST(&node->locksets), *next; lockset;
	     lockset = next) {
		next = LIST_NEXT(lockset, link);
		if (is_unused(lockset))
			lockset_free(lockset);
	}
}

void lock_drop_owner(struct vnode *node, uint64_t owner, bool is_flock)
{
	struct lockset *lockset;

	guard(&node->locksets_lock);
	lockset = lockset_find(node, owner, is_flock);
	if (lockset)
		release(lockset);
}

/* Under vnode.locksets_lock. */
static void drop_each(struct vnode *node, const uint64_t *handle)
{
	for (struct lockset *lockset = LIST_FIRST(&node->locksets), *next; lockset;
	     lockset = next) {
		next = LIST_NEXT(lockset, link);
		if (!handle || lockset->handle == *handle)
			release(lockset);
	}
}

void lock_drop_handle(struct vnode *node, uint64_t handle)
{
	guard(&node->locksets_lock);
	drop_each(node, &handle);
}

void lock_drop_all(struct vnode *node, bool force)
{
	guard(&node->locksets_lock);
	if (force || !node->cell->lookups)
		drop_each(node, NULL);
}

int volume_test_lock(struct tree *tree, struct tree_file file, struct tree_lock *lock)
{
	autovhandle struct vhandle *handle = vhandle_get(volume_of(tree), file.handle);
	autovref struct vref ref = { 0 };
	struct lockset *lockset;
	int err = is_broken(file, handle) ? -EIO : vref_get(volume_of(tree), file.id, &ref);

	if (err)
		return err;
	guard(&ref.node->locksets_lock);
	if (lockset_find_conflict(ref.node, lock))
		return 0;
	err = lockset_get(&ref, lock, file.handle, &lockset);
	if (err)
		return err;
	lockset->handle = lockset->handle ?: file.handle;
	return lockset_test(lockset, lock);
}
