// SPDX-License-Identifier: Apache-2.0
#include "union/recover/restore.h"

#include <errno.h>

#include "base/array.h"
#include "union/blocks/small.h"
#include "union/ctime.h"
#include "union/index.h"
#include "union/lookup.h"
#include "union/posted.h"
#include "union/recover/pending_names.h"
#include "union/recover/redo.h"

static int read_root(struct unionfs *fs)
{
	automarks struct marks marks = { 0 };
	struct attr attr;
	int err;

	err = store_stat(fs->upper.root, &attr) ?:
		      layer_inspect(&fs->upper, fs->upper.root, &attr, &marks);
	err = err ?: posted_start(fs);
	if (err)
		return err;
	node_attach_copy(fs->root, attr.ino, COPY_READY);
	if (marks.opaque) {
		node_withdraw(fs->root, FUSEBPF_NAMES | FUSEBPF_DATA);
		fs->root->lower = NULL;
	}
	return lookup_scan_dir(fs->root, fs->upper.root);
}

static int inherit_nodes(struct unionfs *fs, struct node_list *inherited)
{
	for (struct node_cell *cell; (cell = section_inherit(fs->section, CELL_NODE));) {
		struct node **slot = array_push(&inherited->items, &inherited->count);

		if (slot)
			*slot = node_inherit(fs, cell);
		else
			cell_free(fs->section, cell);
		if (!slot || !*slot)
			return -ENOMEM;
	}
	return 0;
}

static void inherit_names(struct unionfs *fs)
{
	for (struct node_name *name; (name = section_inherit(fs->section, CELL_NAME));) {
		autoput_node struct node *node = node_find(fs, name->node_id);
		autoput_node struct node *dir = node_find(fs, name->dir_id);

		name->section = fs->section;
		if (node && dir && node_has_copy(node))
			node_add_name(node, dir, name);
		else
			node_name_drop(&name);
	}
}

/* What the work area has of a node is its parked link. With no other link, the node is dead. */
static bool find_parked(void *context, work_name name, const struct attr *attr)
{
	struct unionfs *fs = context;
	autoput_node struct node *node = node_find_copy(fs, layer_ino(&fs->upper, attr));

	/* A second link was on its way to a name, and is about to be removed. */
	if (node && node->parked && attr->nlink == 2)
		node_set_dead(node, true);
	if (!node || !name || node->parked)
		return false;
	node->parked = name;
	node_set_dead(node, S_ISDIR(attr->mode) || attr->nlink == 1);
	return true;
}

static int inherit_upper(struct unionfs *fs)
{
	int err = fs->is_resumed ? work_clear_except(&fs->work, find_parked, fs) : 0;

	if (!err && fs->section)
		err = pending_names_open(fs);
	return err ?: index_load(fs);
}

/* The maps are new. Until a directory is awake, nobody knows which of its names have changed. */
static void withdraw(const struct node *node)
{
	uint32_t what = node_is_changed(node) ? FUSEBPF_ATTR | FUSEBPF_DATA : 0;

	if (node->copy == COPY_DORMANT && S_ISDIR(node->type))
		what |= FUSEBPF_NAMES;
	if (what)
		node_withdraw(node, what);
}

static void inherit_losses(struct node *node)
{
	struct node_cell *cell = node->cell;

	if (cell->owed_error)
		cell->lost_write = node->fs->lost_write = cell->owed_error;
	if (cell->map_is_behind)
		redo_give_up(node, -ENOSPC);
	cell->map_is_behind = false;
}

int restore_nodes(struct unionfs *fs)
{
	autoput_nodes struct node_list inherited = { 0 };
	int err = inherit_nodes(fs, &inherited);

	if (err)
		return err;
	ctime_start(fs, &inherited);
	err = fs->upper.root ? read_root(fs) : 0;
	if (err)
		return err;
	inherit_names(fs);
	err = fs->upper.root ? inherit_upper(fs) : 0;
	for (size_t i = 0; !err && i < inherited.count; i++) {
		withdraw(inherited.items[i]);
		/* Its FORGET may have died with the predecessor. */
		node_drop_stale_counts(inherited.items[i]);
		inherit_losses(inherited.items[i]);
		if (inherited.items[i]->cell->awaits_completion)
			err = small_add(inherited.items[i]);
	}
	if (!err && fs->journal)
		err = redo_replay(fs);
	return err ?: usage_start(fs, &inherited);
}

int restore_wake(struct node *node, struct store_obj *obj)
{
	automarks struct marks marks = { 0 };
	struct layer_entry entry = { 0 };
	struct unionfs *fs = node->fs;
	int err;

	if (node->copy != COPY_DORMANT)
		return 0;
	guard(&fs->wake_lock);
	if (node->copy != COPY_DORMANT)
		return 0;
	err = store_stat(obj, &entry.attr) ?: layer_inspect(&fs->upper, obj, &entry.attr, &marks);
	if (!err && (marks.damaged || entry.attr.ino != node->cell->upper_ino))
		err = -EIO;
	if (err)
		return err;
	if (S_ISDIR(node->type) && node->lower) {
		err = lookup_scan_dir(node, obj);
		if (err)
			return err;
		if (fs->kernel.fast_path)
			fusebpf_restore_names(fs->kernel.fast_path, node->id);
	}
	/* Last, since a node takes its markers once, and a wake that fails is tried again. */
	entry.marks = marks;
	node_take_marks(node, &entry);
	node_set_copy(node, COPY_READY);
	return 0;
}
