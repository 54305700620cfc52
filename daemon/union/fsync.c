// SPDX-License-Identifier: Apache-2.0
/*
 * fsync, and its report of a lost write. A store tells the daemon of a loss once. As on a local
 * filesystem, each writer that had the file open then gets the error from its next fsync, whoever
 * else has been told.
 */
#include "base/array.h"
#include "union/blocks/unsaved.h"
#include "union/commit.h"
#include "union/open.h"

/* The result of an fsync that has met @err, or 0: a loss not yet reported comes first. */
static int take_loss(struct node *node, int err)
{
	struct node_cell *cell = node->cell;
	int lost;

	guard(&node->copy_lock);
	/* The daemon may die before its reply, and then the request comes again. */
	cell->owed_error = cell->lost_write ?: err;
	lost = atomic_exchange(&cell->lost_write, 0);
	if (!lost)
		return err;
	cell->last_loss = lost;
	cell->last_affected = cell->last_writer;
	node->file.told_count = 0;
	return lost;
}

/* The result for @writer, who has yet to hear of a loss that another's fsync has taken. */
static int tell_writer(struct node *node, uint64_t writer, int err)
{
	uint64_t *slot;

	guard(&node->copy_lock);
	if (writer > node->cell->last_affected)
		return err;
	for (size_t i = 0; i < node->file.told_count; i++)
		if (node->file.told[i] == writer)
			return err;
	/* Without room for that, as after a failover, it is told again. */
	slot = array_push(&node->file.told, &node->file.told_count);
	if (slot)
		*slot = writer;
	return err ?: node->cell->last_loss;
}

static int sync_data(const struct file_ref *ref, bool data_only)
{
	struct node *node = ref->node;
	int err;

	guard(&node->copy_lock);
	node->file.written = false;
	err = unsaved_save(node);
	if (err)
		return err;
	/* The markers say where the data is, so they count as data. */
	err = store_fsync(ref->file, data_only && node->file.marks_synced);
	if (err)
		node->cell->lost_write = err;
	else
		node->file.marks_synced = true;
	return err;
}

static int sync_file(struct node *node, bool data_only)
{
	autoput_file struct file_ref ref = { 0 };
	int err = file_cache_get(node, &ref);

	if (err)
		return err;
	if (!store_traits(node->fs->upper.root).keeps_order)
		return take_loss(node, sync_data(&ref, data_only));
	/*
	 * There the map is saved already, and writers must not wait for the cluster with us. A failure
	 * loses nothing, since the store keeps the changes and tries again.
	 */
	err = store_fsync(ref.file, data_only);
	return take_loss(node, 0) ?: err;
}

static int sync_copy(struct node *node, bool data_only)
{
	autoput struct store_obj *obj = NULL;
	int err;

	if (node->fs->is_volatile)
		return take_loss(node, 0);
	if (S_ISDIR(node->type))
		err = node_reach(node, &obj) ?: store_sync_dir(obj);
	else
		err = sync_file(node, data_only);
	return err ?: commit_sync(node->fs);
}

int union_fsync(struct tree *tree, struct tree_file file, bool data_only)
{
	uint64_t writer = open_writer_number(file.handle);
	autoput_node struct node *node = NULL;
	int err = node_get(union_of(tree), file.id, &node);

	if (!err && node_has_copy(node))
		err = sync_copy(node, data_only);
	return node && writer ? tell_writer(node, writer, err) : err;
}
