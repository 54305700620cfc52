// SPDX-License-Identifier: Apache-2.0
/* The contents of files. A file is copied up by its first write, not by opening it. */
#include <errno.h>

#include "image/backing.h"
#include "image/data.h"
#include "image/publish.h"
#include "tree/change.h"
#include "union/blocks/borrow.h"
#include "union/commit.h"
#include "union/copy_up.h"
#include "union/write_error.h"
#include "union/blocks/partial.h"
#include "union/recover/redo.h"
#include "union/share.h"
#include "union/blocks/unsaved.h"

int union_open_reader(struct unionfs *fs, uint64_t id, struct union_reader *reader)
{
	autoput_node struct node *node = NULL;
	int err = node_get(fs, id, &node);
	bool publishes;

	*reader = (struct union_reader){ 0 };
	if (err)
		return err;
	publishes = node->borrows && node_publishes(node);
	if (image_is_id(id) && node->cell->sharing == SHARING_ALLOWED &&
	    (publishes || fs->kernel.sharing))
		backing_classify(fs->image, node->lower);
	share_open(node, reader);
	if (publishes)
		publish_entry(fs->image, node->lower);
	reader->direct = !reader->backing_id && borrow_is_direct(node);
	return 0;
}

int union_open_writer(struct unionfs *fs, uint64_t id)
{
	autoput_node struct node *node = NULL;
	int err = node_get_writable(fs, id, &node) ?: share_prepare_write(node);

	if (!err)
		node_hold(node)->cell->writers++;
	return err;
}

void union_drop_duplicates(struct unionfs *fs)
{
	autofree uint64_t *ids = calloc(IMAGE_RECENT, sizeof(*ids));
	size_t count = 0;

	for (uint32_t i = 0; ids && i < IMAGE_RECENT; i++) {
		const struct image_entry *entry = image_recent(fs->image, i);
		autoput_node struct node *node = entry ? node_find(fs, entry->id) : NULL;

		if (entry && (!node || (!node->upper && !node->cell->writers)))
			ids[count++] = entry->id;
	}
	fs->kernel.drop_pages(fs->kernel.context, ids, count);
}

bool union_has_writer(struct unionfs *fs, uint64_t id)
{
	autoput_node struct node *node = node_find(fs, id);

	return node && node->cell->writers;
}

int union_flush(struct unionfs *fs, uint64_t id)
{
	autoput_node struct node *node = node_find(fs, id);

	return node ? node->cell->lost_write : 0;
}

void union_close_writer(struct unionfs *fs, uint64_t id)
{
	autoput_node struct node *node = node_find(fs, id);

	if (node && node_drop_writer(node)) {
		if (!node->cell->writers) {
			unsaved_flush(node);
			file_cache_end_writing(node);
		}
		node_put(node);
	}
}

ssize_t union_read(struct unionfs *fs, uint64_t id, void *buffer, size_t size, uint64_t offset)
{
	autoput_node struct node *node = NULL;
	autoput_file struct file_ref ref = { 0 };
	int err = node_get(fs, id, &node);

	if (!err && node->cell->has_lost_data)
		return -EIO;
	if (!err && node->borrows)
		return borrow_read(node, buffer, size, offset);
	return err ?: file_cache_get(node, &ref) ?: store_read(ref.file, buffer, size, offset);
}

static int open_for_change(struct unionfs *fs, uint64_t id, struct node **node,
			   struct file_ref *ref)
{
	return node_get_writable(fs, id, node) ?: copy_up_data(*node) ?: file_cache_get(*node, ref);
}

static ssize_t write_file(const struct file_ref *ref, typeof(store_write) *writer,
			  const void *buffer, size_t size, uint64_t offset)
{
	struct node *node = ref->node;
	struct record record = { RECORD_WRITE, .offset = offset,
				 .map_epoch = node->cell->map_epoch };
	ssize_t done = node->borrows ? partial_write(ref, writer, buffer, size, offset) :
				       writer(ref->file, buffer, size, offset);

	node->written = true;
	if (done <= 0)
		return done;
	record.length = done;
	return redo_note(node, ref->file, record, buffer) ?: done;
}

ssize_t union_write(struct unionfs *fs, uint64_t id, const void *buffer, size_t size,
		    uint64_t offset)
{
	autoput_node struct node *node = NULL;
	autoput_file struct file_ref ref = { 0 };
	int err = open_for_change(fs, id, &node, &ref);

	return err ?: write_file(&ref, store_write, buffer, size, offset);
}

ssize_t union_write_back(struct unionfs *fs, uint64_t id, const void *buffer, size_t size,
			 uint64_t offset)
{
	autoput_node struct node *node = NULL;
	autoput_file struct file_ref ref = { 0 };
	autoput struct store_obj *obj = NULL;
	int err = open_for_change(fs, id, &node, &ref) ?: node_reach(node, &obj);

	if (err)
		return err;
	return write_file(&ref, change_is_privileged(obj) ? change_write_quietly : store_write,
			  buffer, size, offset);
}

int union_allocate(struct unionfs *fs, uint64_t id, int mode, uint64_t offset, uint64_t length)
{
	autoput_node struct node *node = NULL;
	autoput_file struct file_ref ref = { 0 };
	struct record record = { RECORD_ALLOCATE, mode, .offset = offset, .length = length };
	int err = open_for_change(fs, id, &node, &ref);

	if (err)
		return err;
	record.map_epoch = node->cell->map_epoch;
	err = node->borrows ? partial_allocate(&ref, mode, offset, length) :
			      store_allocate(ref.file, mode, offset, length);
	return err ?: redo_note(node, ref.file, record, NULL);
}

int64_t union_seek(struct unionfs *fs, uint64_t id, uint64_t offset, int whence)
{
	autoput_node struct node *node = NULL;
	autoput_file struct file_ref ref = { 0 };
	int err = node_get(fs, id, &node);

	if (!err && node->borrows)
		return borrow_seek(node, offset, whence);
	return err ?: file_cache_get(node, &ref) ?: store_seek(ref.file, offset, whence);
}

static int sync_data(const struct file_ref *ref, bool data_only)
{
	struct node *node = ref->node;
	int err;

	guard(&node->copy_lock);
	node->written = false;
	err = unsaved_save(node);
	if (err)
		return err;
	/* The markers say where the data is, so they count as data. */
	err = store_fsync(ref->file, data_only && node->marks_synced);
	if (err)
		node->cell->lost_write = err;
	else
		node->marks_synced = true;
	return err;
}

static int sync_file(struct node *node, bool data_only)
{
	autoput_file struct file_ref ref = { 0 };
	uint64_t position = redo_position(node);
	int err = file_cache_get(node, &ref);

	if (err)
		return err;
	err = sync_data(&ref, data_only);
	if (!err)
		redo_mark_synced(node, position);
	return write_error_take(node, err);
}

int union_fsync(struct unionfs *fs, uint64_t id, bool data_only)
{
	autoput_node struct node *node = NULL;
	autoput struct store_obj *obj = NULL;
	int err = node_get(fs, id, &node);

	if (err || !node->upper)
		return err;
	if (fs->is_volatile)
		return write_error_take(node, 0);
	err = redo_sync_attributes(node);
	if (err)
		return write_error_take(node, err);
	if (S_ISDIR(node->type))
		err = node_reach(node, &obj) ?: store_sync_dir(obj);
	else
		err = sync_file(node, data_only);
	return err ?: commit_sync(fs);
}
