// SPDX-License-Identifier: Apache-2.0
/* The contents of files. A file is copied up by its first write, not by opening it. */
#include <errno.h>
#include <sys/param.h>

#include "image/publish.h"
#include "union/commit.h"
#include "union/copy_up.h"
#include "union/handle.h"

int union_open_reader(struct unionfs *fs, uint64_t id, bool *direct)
{
	autoput_node struct node *node = NULL;
	int err = node_get(fs, id, &node);

	*direct = false;
	if (!err && node->borrows && node_publishes(node)) {
		publish_entry(fs->image, node->lower);
		*direct = publish_is_direct(node->lower);
	}
	return err;
}

int union_open_writer(struct unionfs *fs, uint64_t id)
{
	autoput_node struct node *node = NULL;
	int err = node_get_writable(fs, id, &node);

	if (!err)
		node_hold(node)->writers++;
	return err;
}

int union_flush(struct unionfs *fs, uint64_t id)
{
	autoput_node struct node *node = node_find(fs, id);

	return node ? node->lost_write : 0;
}

void union_close_writer(struct unionfs *fs, uint64_t id)
{
	autoput_node struct node *node = node_find(fs, id);

	if (node && node->writers) {
		node->writers--;
		node_put(node);
	}
}

static ssize_t read_borrowed(struct node *node, void *buffer, size_t size, uint64_t offset)
{
	uint64_t end = node->borrowed_size;

	if (offset >= end)
		return 0;
	if (!node->lower)
		return -EIO;
	if (node_publishes(node))
		publish_entry(node->fs->image, node->lower);
	return image_read(node->fs->image, node->lower, buffer, MIN(size, end - offset), offset);
}

ssize_t union_read(struct unionfs *fs, uint64_t id, void *buffer, size_t size, uint64_t offset)
{
	autoput_node struct node *node = NULL;
	autohandle struct handle handle = { 0 };
	int err = node_get(fs, id, &node);

	if (!err && node->borrows)
		return read_borrowed(node, buffer, size, offset);
	return err ?: handle_get(node, &handle) ?: store_read(handle.file, buffer, size, offset);
}

static int open_for_change(struct unionfs *fs, uint64_t id, struct node **node,
			   struct handle *handle)
{
	return node_get_writable(fs, id, node) ?: copy_up_data(*node) ?: handle_get(*node, handle);
}

ssize_t union_write(struct unionfs *fs, uint64_t id, const void *buffer, size_t size,
		    uint64_t offset)
{
	autoput_node struct node *node = NULL;
	autohandle struct handle handle = { 0 };
	ssize_t done = open_for_change(fs, id, &node, &handle);

	if (done)
		return done;
	done = store_write(handle.file, buffer, size, offset);
	node->written = true;
	return done;
}

int union_allocate(struct unionfs *fs, uint64_t id, int mode, uint64_t offset, uint64_t length)
{
	autoput_node struct node *node = NULL;
	autohandle struct handle handle = { 0 };

	return open_for_change(fs, id, &node, &handle) ?:
		       store_allocate(handle.file, mode, offset, length);
}

static int64_t seek_borrowed(struct node *node, uint64_t offset, int whence)
{
	autoclose_file struct store_file *file = NULL;
	int64_t end = (int64_t)node->borrowed_size, found;

	if (offset >= (uint64_t)end)
		return -ENXIO;
	found = node->lower ? image_open_data(node->fs->image, node->lower, &file) : -EIO;
	found = found ?: store_seek(file, offset, whence);
	return found < end ? found : whence == SEEK_HOLE ? end : -ENXIO;
}

int64_t union_seek(struct unionfs *fs, uint64_t id, uint64_t offset, int whence)
{
	autoput_node struct node *node = NULL;
	autohandle struct handle handle = { 0 };
	int err = node_get(fs, id, &node);

	if (!err && node->borrows)
		return seek_borrowed(node, offset, whence);
	return err ?: handle_get(node, &handle) ?: store_seek(handle.file, offset, whence);
}

static int sync_file(struct node *node, bool data_only)
{
	autohandle struct handle handle = { 0 };
	int err = handle_get(node, &handle);
	bool marks_synced;

	if (err)
		return err;
	node->written = false;
	/* The markers say where the data is, so they count as data. */
	marks_synced = node->marks_synced;
	if (!marks_synced) {
		guard(&node->copy_lock);
		err = store_fsync(handle.file, false);
		node->marks_synced = !err;
	} else {
		err = store_fsync(handle.file, data_only);
	}
	return atomic_exchange(&node->lost_write, 0) ?: err;
}

static int open_dir(struct node *node, struct store_obj **obj)
{
	guard_read(&node->fs->tree_lock);
	return node_open(node, obj);
}

int union_fsync(struct unionfs *fs, uint64_t id, bool data_only)
{
	autoput_node struct node *node = NULL;
	autoput struct store_obj *obj = NULL;
	int err = node_get(fs, id, &node);

	if (err || !node->upper)
		return err;
	if (S_ISDIR(node->type))
		err = open_dir(node, &obj) ?: store_sync_dir(obj);
	else
		err = sync_file(node, data_only);
	return err ?: commit_sync(fs);
}
