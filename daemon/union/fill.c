// SPDX-License-Identifier: Apache-2.0
#include "union/fill.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "union/handle.h"

#define CHUNK (1UL << 20)
/* The smallest run of zeros that becomes a hole, where the source cannot tell its holes. */
#define ZERO_RUN (64UL << 10)

static bool is_zero(const char *bytes, size_t size)
{
	return !bytes[0] && !memcmp(bytes, bytes + 1, size - 1);
}

static int write_without_zeros(struct store_file *file, const char *bytes, size_t size,
			       uint64_t offset)
{
	size_t start = 0;
	int err = 0;

	for (size_t at = 0; !err && at < size; at += ZERO_RUN) {
		if (is_zero(bytes + at, MIN(ZERO_RUN, size - at))) {
			err = store_write_all(file, bytes + start, at - start, offset + start);
			start = MIN(at + ZERO_RUN, size);
		}
	}
	return err ?: store_write_all(file, bytes + start, size - start, offset + start);
}

static int copy_range(struct store_file *from, struct store_file *to, char *buffer, uint64_t at,
		      uint64_t end)
{
	int err = 0;

	for (; !err && at < end; at += CHUNK) {
		size_t size = MIN(CHUNK, end - at);
		ssize_t done = store_read(from, buffer, size, at);

		if (done != (ssize_t)size)
			return done < 0 ? (int)done : -EIO;
		err = store_fd(from) < 0 ? write_without_zeros(to, buffer, size, at) :
					   store_write_all(to, buffer, size, at);
	}
	return err;
}

int fill_copy(struct node *node, struct store_file *file, uint64_t size)
{
	autoclose_file struct store_file *source = NULL;
	autofree char *buffer = malloc(MIN(size, CHUNK));
	int err = node->lower ? image_open_data(node->fs->image, node->lower, &source) : -EIO;

	if (!buffer)
		return -ENOMEM;
	for (int64_t at = 0, end; !err && (uint64_t)at < size; at = end) {
		at = store_seek(source, at, SEEK_DATA);
		if (at == -ENXIO)
			break;
		end = at < 0 ? at : store_seek(source, at, SEEK_HOLE);
		err = end <= at ? (end < 0 ? (int)end : -EIO) :
				  copy_range(source, file, buffer, at, MIN((uint64_t)end, size));
	}
	return err;
}

static void set_held_mtime(struct node *node, const struct timespec *mtime)
{
	guard(&node->fs->lock);
	node->holds_mtime = mtime;
	if (mtime)
		node->mtime = *mtime;
}

int fill_release_mtime(struct node *node, struct store_obj *obj)
{
	int err = 0;

	if (node->holds_mtime)
		err = store_barrier(obj) ?: layer_clear_mark(&node->fs->upper, obj, MARK_MTIME);
	if (!err)
		set_held_mtime(node, NULL);
	return err;
}

/* Filling moves the stored mtime, so meanwhile a marker holds the true one. */
static int hold_mtime(struct node *node, struct store_obj *obj)
{
	struct attr attr;
	int err = node->holds_mtime ? 0 : store_stat(obj, &attr);

	if (err || node->holds_mtime)
		return err;
	/* If there is no room for it, a crash moves the time as an interrupted write may. */
	layer_set_mark(&node->fs->upper, obj, MARK_MTIME, marker_format_time(attr.mtime).text);
	set_held_mtime(node, &attr.mtime);
	return 0;
}

/* The file takes its new size when the marker goes. */
static int store_size(struct node *node, struct store_obj *obj, uint64_t size)
{
	int err = hold_mtime(node, obj) ?:
			  store_change(obj, &(struct attr){ .size = size }, CHANGE_SIZE);

	err = err ?: store_barrier(obj);
	err = err ?: layer_clear_mark(&node->fs->upper, obj, MARK_UNSIZED);
	if (!err) {
		node->borrowed_size = size;
		node->unsized = false;
	}
	return err;
}

static int fill(struct node *node, struct store_obj *obj)
{
	const struct layer *upper = &node->fs->upper;
	autohandle struct handle handle = { 0 };
	int err = 0;

	if (node->borrowed_size) {
		err = handle_get(node, &handle) ?: hold_mtime(node, obj);
		err = err ?: fill_copy(node, handle.file, node->borrowed_size);
		if (node->holds_mtime) {
			int restored = store_change(obj, &(struct attr){ .mtime = node->mtime },
						    CHANGE_MTIME);

			err = err ?: restored;
		}
		/* Sync first: after a crash, a file without the marker must hold its data. */
		err = err ?: store_fsync(handle.file, false);
	}
	err = err ?: layer_clear_mark(upper, obj, MARK_METACOPY);
	if (err)
		return err;
	node->marks_synced = false;
	node->borrows = false;
	/* Without that marker, these two mean nothing. */
	if (node->holds_mtime)
		layer_clear_mark(upper, obj, MARK_MTIME);
	if (node->has_redirect)
		layer_clear_mark(upper, obj, MARK_REDIRECT);
	set_held_mtime(node, NULL);
	return 0;
}

static int open_copy(struct node *node, struct store_obj **obj)
{
	guard_read(&node->fs->tree_lock);
	return node_open(node, obj);
}

int fill_in_place(struct node *node, uint64_t size, bool *cut)
{
	struct attr attr = { .size = size, .mtime.tv_nsec = UTIME_NOW };
	autoput struct store_obj *obj = NULL;
	bool shrinks;
	int err;

	guard(&node->copy_lock);
	if (!node->borrows)
		return 0;
	shrinks = size < node->borrowed_size;
	node_withdraw(node, FUSEBPF_DATA);
	err = open_copy(node, &obj);
	if (!err && node->unsized)
		err = store_size(node, obj, shrinks ? size : node->borrowed_size);
	if (err || !shrinks)
		return err ?: fill(node, obj);

	err = store_change(obj, &attr, CHANGE_SIZE | CHANGE_MTIME);
	if (err)
		return err;
	node->borrowed_size = size;
	*cut = true;
	/* The file is sound as it is, so the rest may fail. */
	if (!fill_release_mtime(node, obj) && !store_barrier(obj))
		fill(node, obj);
	return 0;
}
