// SPDX-License-Identifier: Apache-2.0
#include "volume/lock.h"

#include <fcntl.h>

#include "volume/holder.h"
#include "volume/redo.h"
#include "volume/wait.h"

/* Under vnode.holders_lock. Whoever has the lock next must find the writes, whatever dies. */
static void release(struct holder *holder)
{
	struct vnode *node = holder->node;
	bool had_locks = !LIST_EMPTY(&holder->ranges);

	if (had_locks)
		vredo_sync(node, NULL);
	holder_free(holder);
	if (had_locks)
		waiters_wake(node->volume->waiters);
}

/* Under vnode.holders_lock. */
static int unlock(struct vnode *node, const struct tree_lock *lock)
{
	struct holder *holder = holder_find(node, lock->owner, lock->is_flock);
	int err;

	if (!holder || LIST_EMPTY(&holder->ranges))
		return 0;
	vredo_sync(node, NULL);
	err = holder_set(holder, lock);
	waiters_wake(node->volume->waiters);
	return err;
}

/* Under vnode.holders_lock. As in Linux, a shared flock goes first, so two upgrades cannot stall. */
static int prepare_flock(struct vnode *node, struct tree_lock lock)
{
	struct holder *holder = holder_find(node, lock.owner, true);
	const struct held_range *held = holder ? LIST_FIRST(&holder->ranges) : NULL;

	if (!held || held->cell->type != F_RDLCK || lock.type != F_WRLCK)
		return 0;
	lock.type = F_UNLCK;
	return unlock(node, &lock);
}

/* Under vnode.holders_lock. */
static int acquire(const struct vref *ref, uint64_t handle, const struct tree_lock *lock)
{
	struct volume *volume = ref->node->volume;
	struct tree_lock conflict = *lock;
	struct holder *holder;
	bool may_downgrade;
	int err = lock->is_flock ? prepare_flock(ref->node, *lock) : 0;

	if (err)
		return err;
	if (holder_find_conflict(ref->node, &conflict))
		return LOCK_HELD_HERE;
	err = holder_get(ref, lock, handle, &holder);
	if (err)
		return err;
	may_downgrade = lock->type == F_RDLCK && !LIST_EMPTY(&holder->ranges);
	if (may_downgrade)
		vredo_sync(ref->node, NULL);
	holder->handle = handle;
	err = holder_set(holder, lock);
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
	guard(&ref.node->holders_lock);
	if (lock->type == F_UNLCK)
		return unlock(ref.node, lock);
	if (handle && !lock->is_flock)
		handle->cell->range_owner = lock->owner;
	if (is_broken(file, handle) ||
	    holder_is_lost(holder_find(ref.node, lock->owner, lock->is_flock)))
		return -EIO;
	return acquire(&ref, file.handle, lock);
}

static bool is_unused(const struct holder *holder)
{
	return LIST_EMPTY(&holder->ranges) && !holder_is_lost(holder);
}

void lock_tidy(struct volume *volume, struct tree_file file, const struct tree_lock *lock)
{
	autoput_vnode struct vnode *node = NULL;
	struct holder *holder;

	if (vnode_get(volume, file.id, &node))
		return;
	guard(&node->holders_lock);
	holder = holder_find(node, lock->owner, lock->is_flock);
	if (holder && is_unused(holder))
		holder_free(holder);
}

void lock_tidy_all(struct vnode *node)
{
	guard(&node->holders_lock);
	for (struct holder *holder = LIST_FIRST(&node->holders), *next; holder; holder = next) {
		next = LIST_NEXT(holder, link);
		if (is_unused(holder))
			holder_free(holder);
	}
}

void lock_drop_owner(struct vnode *node, uint64_t owner, bool is_flock)
{
	struct holder *holder;

	guard(&node->holders_lock);
	holder = holder_find(node, owner, is_flock);
	if (holder)
		release(holder);
}

/* Under vnode.holders_lock. */
static void drop_each(struct vnode *node, const uint64_t *handle)
{
	for (struct holder *holder = LIST_FIRST(&node->holders), *next; holder; holder = next) {
		next = LIST_NEXT(holder, link);
		if (!handle || holder->handle == *handle)
			release(holder);
	}
}

void lock_drop_handle(struct vnode *node, uint64_t handle)
{
	guard(&node->holders_lock);
	drop_each(node, &handle);
}

void lock_drop_all(struct vnode *node, bool anyway)
{
	guard(&node->holders_lock);
	if (anyway || !node->cell->lookups)
		drop_each(node, NULL);
}

int volume_test_lock(struct tree *tree, struct tree_file file, struct tree_lock *lock)
{
	autovhandle struct vhandle *handle = vhandle_get(volume_of(tree), file.handle);
	autovref struct vref ref = { 0 };
	struct holder *holder;
	int err = is_broken(file, handle) ? -EIO : vref_get(volume_of(tree), file.id, &ref);

	if (err)
		return err;
	guard(&ref.node->holders_lock);
	if (holder_find_conflict(ref.node, lock))
		return 0;
	err = holder_get(&ref, lock, file.handle, &holder);
	if (err)
		return err;
	holder->handle = holder->handle ?: file.handle;
	return holder_test(holder, lock);
}
