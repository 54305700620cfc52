// SPDX-License-Identifier: Apache-2.0
/*
 * Unless the store keeps order, saving a map takes a sync of the data, so it is put off while the
 * file is being written. Until then only the journal has the blocks that it lacks, and losing the
 * host brings back their old bytes.
 */
#include "union/blocks/unsaved.h"

#include <errno.h>
#include <string.h>

#include "layer/blocks.h"
#include "union/blocks/borrow.h"
#include "union/blocks/fill.h"
#include "union/commit.h"

/* Each keeps its file open. Past this many, a change is saved at once. */
#define MAX_UNSAVED 128

static bool differs(const struct node *node)
{
	return node->blocks && (node->blocks->grown || !blocks_is_limit_stored(node->blocks));
}

/* No later mount loads a deleted file, and saving its map might need the room that it holds. */
static bool is_ahead(const struct node *node)
{
	return !node_is_dead(node) && differs(node);
}

/* The file stays open, since a store may tell only open files of a lost write. */
static unsigned int enlist(struct node *node)
{
	guard(&node->fs->lock);
	node->save.is_due = true;
	node->refs++;
	node->file.users++;
	TAILQ_INSERT_TAIL(&node->fs->unsaved, node, save.link);
	return ++node->fs->unsaved_count;
}

/* The caller has a reference of its own. */
static void delist(struct node *node)
{
	guard(&node->fs->lock);
	node->save.is_due = false;
	node->refs--;
	node->file.users--;
	TAILQ_REMOVE(&node->fs->unsaved, node, save.link);
	node->fs->unsaved_count--;
}

static int get_maps(struct unionfs *fs, struct store_obj **out)
{
	int err = store_walk(fs->upper.root, PATH_MAPS, out);

	if (err != -ENOENT)
		return err;
	guard_write(&fs->tree_lock);
	return private_dir_open(fs, NAME_MAPS, out);
}

static int spill(struct node *node, struct store_obj *obj)
{
	autoput struct store_obj *maps = NULL;

	return get_maps(node->fs, &maps) ?: blocks_spill(node->blocks, &node->fs->upper, obj, maps);
}

static int save(struct node *node)
{
	autoput_file struct file_ref ref = { 0 };
	autoput struct store_obj *obj = NULL;
	int err = node_reach(node, &obj) ?: file_cache_get(node, &ref);

	/* Sync first: after a crash, a block that the map names must hold its data. */
	if (!err && node->blocks->grown)
		err = borrow_sync(node, ref.file);
	if (err)
		return err;
	node->file.marks_synced = false;
	err = blocks_save(node->blocks, &node->fs->upper, obj);
	if (store_is_no_room(err)) {
		do
			err = spill(node, obj);
		while (err == -ENOSPC && node->blocks->stored &&
		       work_spend_spare_reserve(&node->fs->work));
	}
	/* A whole file needs no marker, and a CephFS quota has already charged for all of it. */
	if (err == -EDQUOT || (store_is_no_room(err) && !node->blocks->stored))
		return fill_whole(node) ? err : 0;
	return err;
}

/* The map of a deleted file is saved too, since no journal has it for a successor. */
static int save_at_once(struct node *node)
{
	int err = differs(node) ? save(node) : 0;

	if (err)
		borrow_revert(node);
	else if (node->blocks && !node_is_dead(node) && blocks_is_complete(node->blocks))
		fill_finish(node); /* the file is sound without that */
	return err;
}

int unsaved_note(const struct file_ref *ref)
{
	struct node *node = ref->node;
	int err;

	if (store_traits(node->fs->upper.root).keeps_order)
		return save_at_once(node);
	if (node->save.is_due || !is_ahead(node) || enlist(node) <= MAX_UNSAVED)
		return 0;
	err = unsaved_save(node);
	/* While it is listed the change stands, so it must not be refused. An fsync will tell. */
	return node->save.is_due ? 0 : err;
}

static void note_saved(struct node *node)
{
	node->save.error = 0;
	node->cell->map_is_behind = false;
}

int unsaved_save(struct node *node)
{
	int err = 0;

	if (node->blocks && !node_is_dead(node) && blocks_is_complete(node->blocks))
		err = fill_finish(node);
	else if (is_ahead(node))
		err = save(node);
	if (!differs(node))
		note_saved(node);
	if (node->save.is_due && !is_ahead(node))
		delist(node);
	return err;
}

int unsaved_flush(struct node *node)
{
	int err;

	if (!node->save.is_due)
		return 0;
	guard(&node->copy_lock);
	err = unsaved_save(node);
	if (err && err != node->save.error)
		node_log_error(node, "cannot save its block map: %s", strerror(-err));
	/* What is still listed will be tried again. Otherwise no save is left that could fail. */
	node->save.error = node->save.is_due ? err : 0;
	if (err && !node->save.is_due && !node_is_dead(node))
		node->fs->lost_write = err;
	return err;
}

void unsaved_save_deleted(struct node *node)
{
	if (!node->fs->section || !node_is_dead(node) || !differs(node))
		return;
	node->save.error = save(node);
	if (!node->save.error)
		note_saved(node);
}

int unsaved_flush_all(struct unionfs *fs)
{
	autoput_nodes struct node_list nodes = { 0 };
	struct node *node;
	int err = 0;

	pthread_mutex_lock(&fs->lock);
	TAILQ_FOREACH(node, &fs->unsaved, save.link)
		err = node_list_add(&nodes, node) ?: err;
	pthread_mutex_unlock(&fs->lock);
	if (err)
		return err;
	for (size_t i = 0; i < nodes.count; i++) {
		err = unsaved_flush(nodes.items[i]) ?: err;
		/* At once, since a deleted file may give back the room that the next map needs. */
		node_put(take(&nodes.items[i]));
	}
	return err;
}
