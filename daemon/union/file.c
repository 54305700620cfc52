// SPDX-License-Identifier: Apache-2.0
/* The contents of files. A file is copied up by its first write, not by opening it. */
#include <errno.h>
#include <fcntl.h>

#include "image/data.h"
#include "tree/change.h"
#include "union/blocks/borrow.h"
#include "union/blocks/partial.h"
#include "union/copy_up.h"
#include "union/recover/redo.h"

void union_drop_duplicates(struct unionfs *fs)
{
	autofree uint64_t *ids = calloc(IMAGE_RECENT, sizeof(*ids));
	size_t count = 0;

	for (uint32_t i = 0; ids && i < IMAGE_RECENT; i++) {
		const struct image_entry *entry = image_recent(fs->image, i);
		autoput_node struct node *node = entry ? node_find(fs, entry->id) : NULL;

		if (entry && (!node || (!node_has_copy(node) && !node->cell->writers)))
			ids[count++] = entry->id;
	}
	fs->kernel.drop_pages(fs->kernel.context, ids, count);
}

ssize_t union_read(struct tree *tree, struct tree_file file, void *buffer, size_t size,
		   uint64_t offset)
{
	autoput_node struct node *node = NULL;
	autoput_file struct file_ref ref = { 0 };
	int err = node_get(union_of(tree), file.id, &node);

	if (err)
		return err;
	if (node->cell->has_lost_data)
		return -EIO;
	if (node_borrows(node))
		return borrow_read(node, buffer, size, offset);
	return file_cache_get(node, &ref) ?: store_read(ref.file, buffer, size, offset);
}

static int open_for_change(struct tree *tree, uint64_t id, uint64_t offset, struct node **node,
			   struct file_ref *ref)
{
	int err = node_get_writable(union_of(tree), id, node) ?: copy_up_data(*node, offset);

	return err ?: file_cache_get(*node, ref);
}

ssize_t union_write(struct tree *tree, const struct tree_caller *caller, struct tree_file file,
		    const struct tree_write *write)
{
	typeof(store_write) *writer = store_write;
	autoput_node struct node *node = NULL;
	autoput_file struct file_ref ref = { 0 };
	autoput struct store_obj *obj = NULL;
	autousage struct usage_change change = { 0 };
	size_t size = write->size;
	ssize_t done = open_for_change(tree, file.id, write->offset, &node, &ref);
	uint32_t map_epoch;

	(void)caller;
	/* Pages that were changed through a mapping leave the set-id bits and capabilities. */
	if (!done && !write->flags)
		done = node_reach(node, &obj);
	if (done)
		return done;
	if (obj && change_is_privileged(obj))
		writer = change_write_quietly;

	map_epoch = node->cell->map_epoch;
	usage_begin(&change, node);
	if (node_borrows(node))
		done = partial_write(&ref, writer, write->bytes, size, write->offset);
	else
		done = usage_claim_write(node, write->offset, &size) ?:
			       writer(ref.file, write->bytes, size, write->offset);
	change.is_exact = done == (ssize_t)write->size;
	node->file.written = true;
	if (done <= 0)
		return done;
	return redo_note(node, map_epoch, write->offset, done) ?: done;
}

int union_allocate(struct tree *tree, struct tree_file file, int mode, uint64_t offset,
		   uint64_t length)
{
	autoput_node struct node *node = NULL;
	autoput_file struct file_ref ref = { 0 };
	autousage struct usage_change change = { 0 };
	int err = open_for_change(tree, file.id, 0, &node, &ref);
	uint32_t map_epoch;

	if (err)
		return err;
	usage_begin(&change, node);
	err = usage_claim_allocation(node, mode, offset, &length);
	if (err || !length)
		return err;
	map_epoch = node->cell->map_epoch;
	err = node_borrows(node) ? partial_allocate(&ref, mode, offset, length) :
				   store_allocate(ref.file, mode, offset, length);
	if (err || !(mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE)))
		return err;
	return redo_note(node, map_epoch, offset, length);
}

int64_t union_seek(struct tree *tree, struct tree_file file, uint64_t offset, int whence)
{
	autoput_node struct node *node = NULL;
	autoput_file struct file_ref ref = { 0 };
	int err = node_get(union_of(tree), file.id, &node);

	if (err)
		return err;
	if (node_borrows(node))
		return borrow_seek(node, offset, whence);
	return file_cache_get(node, &ref) ?: store_seek(ref.file, offset, whence);
}
