// SPDX-License-Identifier: Apache-2.0
/* The contents of files. A file is copied up by its first write, not by opening it. */
#include <errno.h>

#include "image/publish.h"
#include "union/borrow.h"
#include "union/commit.h"
#include "union/copy_up.h"
#include "union/partial.h"
#include "union/unsaved.h"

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
		if (!--node->writers)
			unsaved_flush(node);
		node_put(node);
	}
}

ssize_t union_read(struct unionfs *fs, uint64_t id, void *buffer, size_t size, uint64_t offset)
{
	autoput_node struct node *node = NULL;
	autohandle struct handle handle = { 0 };
	int err = node_get(fs, id, &node);

	if (!err && node->borrows)
		return borrow_read(node, buffer, size, offset);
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
	done = node->borrows ? partial_write(&handle, buffer, size, offset) :
			       store_write(handle.file, buffer, size, offset);
	node->written = true;
	return done;
}

int union_allocate(struct unionfs *fs, uint64_t id, int mode, uint64_t offset, uint64_t length)
{
	autoput_node struct node *node = NULL;
	autohandle struct handle handle = { 0 };
	int err = open_for_change(fs, id, &node, &handle);

	if (!err && node->borrows)
		return partial_allocate(&handle, mode, offset, length);
	return err ?: store_allocate(handle.file, mode, offset, length);
}

int64_t union_seek(struct unionfs *fs, uint64_t id, uint64_t offset, int whence)
{
	autoput_node struct node *node = NULL;
	autohandle struct handle handle = { 0 };
	int err = node_get(fs, id, &node);

	if (!err && node->borrows)
		return borrow_seek(node, offset, whence);
	return err ?: handle_get(node, &handle) ?: store_seek(handle.file, offset, whence);
}

static int sync_file(struct node *node, bool data_only)
{
	autohandle struct handle handle = { 0 };
	int err = handle_get(node, &handle);

	if (err)
		return err;
	node->written = false;
	/* The markers say where the data is, so they count as data. */
	if (node->borrows || !node->marks_synced) {
		guard(&node->copy_lock);
		err = unsaved_save(node) ?:
					   store_fsync(handle.file, data_only && node->marks_synced);
		if (!err)
			node->marks_synced = true;
	} else {
		err = store_fsync(handle.file, data_only);
	}
	return atomic_exchange(&node->lost_write, 0) ?: err;
}

int union_fsync(struct unionfs *fs, uint64_t id, bool data_only)
{
	autoput_node struct node *node = NULL;
	autoput struct store_obj *obj = NULL;
	int err = node_get(fs, id, &node);

	if (err || !node->upper)
		return err;
	if (S_ISDIR(node->type))
		err = node_reach(node, &obj) ?: store_sync_dir(obj);
	else
		err = sync_file(node, data_only);
	return err ?: commit_sync(fs);
}
