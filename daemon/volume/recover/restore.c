// SPDX-License-Identifier: Apache-2.0
/* The store is asked only about files that had a rename, a lock or a write in progress. */
#include "volume/recover/restore.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>

#include "base/array.h"
#include "base/log.h"
#include "volume/file/append.h"
#include "volume/file/handle.h"
#include "volume/locks/lock.h"
#include "volume/locks/lockset.h"
#include "volume/names/hidden.h"
#include "volume/names/names.h"
#include "volume/recover/mtime.h"

/*
 * A predecessor's latest ids are not used again, though no node or handle has them: the keeper may
 * have a lock's descriptor under one, and a resent request may close a handle that is gone.
 */
#define ID_GAP (1ULL << 32)

static int restore_names(struct volume *volume)
{
	int err = 0;

	for (struct name_cell *cell; (cell = section_inherit(volume->section, CELL_NAME));) {
		struct name_cell **slot;

		if (!cell->is_pending) {
			vnode_restore_name(volume, cell);
			continue;
		}
		slot = array_push(&volume->pending_names, &volume->pending_count);
		if (slot) {
			*slot = cell;
		} else {
			cell_free(volume->section, cell);
			err = -ENOMEM;
		}
	}
	return err;
}

static void inherit_node(struct vnode *node)
{
	vnode_adopt_orphan(node);
	vmtime_inherit(node);
}

int restore_tables(struct volume *volume)
{
	uint64_t last_id = 0;
	int err = 0;

	for (struct vnode_cell *cell;
	     !err && (cell = section_inherit(volume->section, CELL_NODE));) {
		if (cell->id == TREE_ROOT_ID)
			volume->first_id = cell->published_id;
		last_id = MAX(last_id, MAX(cell->published_id, cell->id_base));
		err = vnode_restore(volume, cell);
	}
	err = err ?: vnode_make_root(volume) ?: restore_names(volume);
	if (!err)
		vnode_visit_all(volume, inherit_node);
	for (struct handle_cell *cell;
	     !err && (cell = section_inherit(volume->section, CELL_HANDLE));) {
		last_id = MAX(last_id, cell->id);
		err = vhandle_restore(volume, cell);
	}
	if (last_id)
		volume->last_id = last_id + ID_GAP;
	if (!err)
		volume->root->cell->id_base = volume->last_id;
	return err;
}

static void check_pending_name(struct volume *volume, const struct name_cell *pending)
{
	autofound struct found found = { 0 };
	autovref struct vref dir = { 0 };
	struct vnode *node;
	bool is_in_use;

	if (vref_get(volume, pending->dir, &dir) || names_find(&dir, pending->name, &found))
		return;
	node = found.ref.node;
	if (node && node->cell->id == pending->node)
		vnode_move(node, dir.node, pending->name);
	is_in_use = node && vnode_is_at(node, dir.node, pending->name);
	if (!pending->node && !is_in_use)
		store_remove(dir.obj, pending->name, S_ISDIR(found.attr.mode));
}

/*
 * CephFS has no record of a lock that was taken and given back. What shows is that the file has
 * been written since the last moment at which the lock is known to have been held.
 */
static bool was_written_meanwhile(const struct vref *ref, const struct lock_cell *lock,
				  const struct volume_setup *setup)
{
	const struct vnode_cell *cell = ref->node->cell;
	int64_t held_until = MAX(MAX(setup->last_alive, lock->taken_at), cell->touched_at);
	struct attr attr;

	/* The keeper has held the lock all along. */
	if (volume_traits(ref->node->volume).has_fds)
		return false;
	if (cell->marks.since)
		held_until = MAX(held_until, cell->marks.until ?: setup->inherited_at);
	return store_stat(ref->obj, &attr) ||
	       (nanoseconds_of(attr.mtime) > held_until && nanoseconds_of(attr.ctime) > held_until);
}

/* Under vnode.locksets_lock. -EAGAIN: somebody else has the lock, or may have had it. */
static int retake(struct vnode *node, const struct lock_cell *cell,
		  const struct volume_setup *setup)
{
	const struct tree_lock lock = lockset_lock_of(cell);
	struct lockset *lockset = lockset_find(node, cell->owner, cell->is_flock);
	autoput struct store_obj *obj = NULL;
	int err = 0;

	if (lockset_is_lost(lockset))
		return 0;
	/* A lock that the keeper has held is good even if its file can no longer be found. */
	if (!lockset || !volume_traits(node->volume).has_fds)
		err = vnode_open(node, &obj);
	err = err ?: lockset_get(&(struct vref){ node, obj }, &lock, cell->handle, &lockset);
	if (err)
		return err;
	lockset->handle = cell->handle;
	err = lockset_set(lockset, &lock);
	if (!err && was_written_meanwhile(&(struct vref){ node, obj }, cell, setup))
		err = -EAGAIN;
	return err;
}

static void lose_lock(struct vnode *node, const struct lock_cell *cell, int err)
{
	autovhandle struct vhandle *handle = vhandle_get(node->volume, cell->handle);
	const char *why = err == -EAGAIN ? "somebody else has taken it" : strerror(-err);
	autofree char *path = vnode_path(node);

	if (handle)
		handle->cell->is_broken = true;
	if (!cell->is_flock)
		vhandle_break_owner(node->volume, *cell);
	node->cell->has_lost_lock = true;
	log_error("a lock on %s is lost: %s", path ?: "a deleted file", why);
}

static void restore_lock(struct volume *volume, const struct lock_cell *cell,
			 const struct volume_setup *setup)
{
	autoput_vnode struct vnode *node = NULL;
	struct lockset *lockset;
	int err;

	if (vnode_get(volume, cell->node, &node))
		return;
	guard(&node->locksets_lock);
	err = retake(node, cell, setup);
	if (!err)
		return;
	lose_lock(node, cell, err);
	lockset = lockset_find(node, cell->owner, cell->is_flock);
	if (lockset)
		lockset_free(lockset);
	if (cell->is_flock && !cell->handle)
		lockset_mark_lost(node, cell->owner);
}

static void restore_lockset(struct volume *volume, struct lock_cell *cell)
{
	autoput_vnode struct vnode *node = NULL;

	if (vnode_get(volume, cell->node, &node)) {
		lockset_cell_free(volume, cell);
		return;
	}
	guard(&node->locksets_lock);
	lockset_restore(node, cell);
}

/* The locksets come first, or a range would meet the lock that the keeper has held for it. */
static int restore_locks(struct volume *volume, const struct volume_setup *setup)
{
	autofree struct lock_cell **ranges = NULL;
	size_t count = 0;
	int err = 0;

	for (struct lock_cell *cell; (cell = section_inherit(volume->section, CELL_LOCK));) {
		struct lock_cell **slot;

		if (cell->type == F_UNLCK) {
			restore_lockset(volume, cell);
			continue;
		}
		slot = array_push(&ranges, &count);
		if (slot) {
			*slot = cell;
		} else {
			cell_free(volume->section, cell);
			err = -ENOMEM;
		}
	}
	for (size_t i = 0; i < count; i++) {
		restore_lock(volume, ranges[i], setup);
		cell_free(volume->section, ranges[i]);
	}
	return err;
}

static void finish_node(struct vnode *node)
{
	node->cell->has_lost_lock = node->cell->has_lost_writes = false;
	lock_free_unused_sets(node);
	hidden_unlink(node, false);
}

int restore_store(struct volume *volume, const struct volume_setup *setup)
{
	int err;

	while (volume->pending_count) {
		struct name_cell *pending = volume->pending_names[--volume->pending_count];

		check_pending_name(volume, pending);
		cell_free(volume->section, pending);
	}
	vnode_visit_all(volume, append_inherit);
	err = restore_locks(volume, setup) ?: replay_writes(volume, setup);
	vhandle_break_writers(volume);
	vnode_visit_all(volume, finish_node);
	return err;
}
