// SPDX-License-Identifier: Apache-2.0
/* Taking over from a predecessor. The store is asked only about files that had something going on. */
#include "volume/restore.h"

#include <string.h>
#include <sys/param.h>

#include "base/array.h"
#include "base/log.h"
#include "volume/handle.h"
#include "volume/hide.h"
#include "volume/holder.h"
#include "volume/mend.h"
#include "volume/names.h"
#include "volume/replay.h"

/* A resent request may close a handle that is gone, so the latest ids are not used again. */
#define ID_GAP (1ULL << 32)

static int restore_names(struct volume *volume)
{
	int err = 0;

	for (struct name_cell *cell; (cell = book_inherit(volume->book, CELL_NAME));) {
		struct name_cell **slot;

		if (!cell->is_intent) {
			vnode_restore_name(volume, cell);
		} else if ((slot = array_push(&volume->intents, &volume->intent_count))) {
			*slot = cell;
		} else {
			cell_free(volume->book, cell);
			err = -ENOMEM;
		}
	}
	return err;
}

static void take_up(struct vnode *node)
{
	vnode_adopt_orphan(node);
	mend_inherit(node);
}

int restore_tables(struct volume *volume)
{
	uint64_t last_id = 0;
	int err = 0;

	for (struct node_cell *cell; !err && (cell = book_inherit(volume->book, CELL_NODE));) {
		if (cell->id == TREE_ROOT_ID)
			volume->first_id = cell->published_id;
		last_id = MAX(last_id, cell->published_id);
		err = vnode_restore(volume, cell);
	}
	err = err ?: vnode_make_root(volume) ?: restore_names(volume);
	if (!err)
		vnode_visit_all(volume, take_up);
	for (struct handle_cell *cell; !err && (cell = book_inherit(volume->book, CELL_HANDLE));) {
		last_id = MAX(last_id, cell->id);
		err = vhandle_restore(volume, cell);
	}
	if (last_id)
		volume->last_id = last_id + ID_GAP;
	return err;
}

static void check_intent(struct volume *volume, const struct name_cell *intent)
{
	autofound struct found found = { 0 };
	autovref struct vref dir = { 0 };

	if (vref_get(volume, intent->dir, &dir) || names_find(&dir, intent->name, &found))
		return;
	if (found.ref.node && found.ref.node->cell->id == intent->node)
		vnode_move(found.ref.node, dir.node, intent->name);
	if (!intent->node &&
	    !(found.ref.node && vnode_is_at(found.ref.node, dir.node, intent->name)))
		store_remove(dir.obj, intent->name, false);
}

static int retake(struct vnode *node, const struct lock_cell *cell)
{
	const struct tree_lock lock = holder_lock_of(cell);
	autoput struct store_obj *obj = NULL;
	struct holder *holder;
	int err;

	guard(&node->holders_lock);
	err = vnode_open(node, &obj) ?: holder_get(&(struct vref){ node, obj }, &lock, &holder);
	if (err)
		return err;
	holder->handle = cell->handle;
	return holder_set(holder, &lock);
}

static void restore_lock(struct volume *volume, const struct lock_cell *cell)
{
	autovhandle struct vhandle *handle = vhandle_get(volume, cell->handle);
	autoput_vnode struct vnode *node = NULL;
	autofree char *path = NULL;
	int err;

	if (vnode_get(volume, cell->node, &node))
		return;
	err = retake(node, cell);
	if (!err)
		return;
	if (handle)
		handle->cell->is_broken = true;
	if (!cell->is_flock)
		vhandle_break_owner(node, cell->owner);
	node->cell->has_lost_lock = true;
	path = vnode_path(node);
	log_error("a lock on %s is lost: %s", path ?: "a deleted file",
		  err == -EAGAIN ? "somebody else has taken it" : strerror(-err));
}

static void tidy(struct vnode *node)
{
	node->cell->has_lost_lock = node->cell->has_lost_writes = false;
	hide_reap(node, false);
}

int restore_store(struct volume *volume, const struct volume_setup *setup)
{
	int err;

	while (volume->intent_count) {
		struct name_cell *intent = volume->intents[--volume->intent_count];

		check_intent(volume, intent);
		cell_free(volume->book, intent);
	}
	for (struct lock_cell *cell; (cell = book_inherit(volume->book, CELL_LOCK));) {
		restore_lock(volume, cell);
		cell_free(volume->book, cell);
	}
	err = replay_writes(volume, setup);
	vhandle_break_losers(volume);
	vnode_visit_all(volume, tidy);
	return err;
}
