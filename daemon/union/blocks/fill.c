// SPDX-License-Identifier: Apache-2.0
#include "union/blocks/fill.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "image/data.h"
#include "layer/blocks.h"
#include "tree/change.h"
#include "union/blocks/borrow.h"
#include "union/file_cache.h"

#define CHUNK (1UL << 20)
/* The smallest run of zeros that becomes a hole, where the source cannot tell its holes. */
#define ZERO_RUN (64UL << 10)

struct filling {
	struct image_file from;
	struct store_file *to;
	bool fresh; /* nothing has ever been written to it */
	typeof(store_write_all) *put;
	char *chunk, *scratch;
};

static void filling_free(struct filling *filling)
{
	image_file_close(&filling->from);
	free(filling->chunk);
	free(filling->scratch);
}

static bool is_zero(const char *bytes, size_t size)
{
	return !size || (!bytes[0] && !memcmp(bytes, bytes + 1, size - 1));
}

static int clear_chunk(struct filling *filling, size_t size, uint64_t offset)
{
	ssize_t done;

	filling->scratch = filling->scratch ?: malloc(CHUNK);
	done = filling->scratch ? store_read(filling->to, filling->scratch, size, offset) : -ENOMEM;
	if (done < 0)
		return (int)done;
	if (is_zero(filling->scratch, done))
		return 0;
	return filling->put(filling->to, memset(filling->scratch, 0, done), done, offset);
}

/* A write whose map was never saved may have left bytes where the origin has a hole. */
static int put_hole(struct filling *filling, uint64_t at, uint64_t end)
{
	int err = 0;

	for (int64_t next; !err && !filling->fresh && at < end; at = next) {
		bool is_data;

		next = store_extent(filling->to, at, end, &is_data);
		if (next < 0)
			return (int)next;
		if (is_data) {
			next = (int64_t)MIN((uint64_t)next, at + CHUNK);
			err = clear_chunk(filling, next - at, at);
		}
	}
	return err;
}

static int copy_chunk(struct filling *filling, size_t size, uint64_t offset)
{
	const char *bytes = filling->chunk;
	int err = image_file_read(&filling->from, filling->chunk, size, offset);

	if (err)
		return err;
	if (!image_file_hides_holes(&filling->from))
		return filling->put(filling->to, bytes, size, offset);
	for (size_t at = 0, end; !err && at < size; at = end) {
		bool zeros = is_zero(bytes + at, MIN(ZERO_RUN, size - at));

		end = MIN(at + ZERO_RUN, size);
		while (end < size && is_zero(bytes + end, MIN(ZERO_RUN, size - end)) == zeros)
			end = MIN(end + ZERO_RUN, size);
		err = zeros ? put_hole(filling, offset + at, offset + end) :
			      filling->put(filling->to, bytes + at, end - at, offset + at);
	}
	return err;
}

static int copy_range(struct filling *filling, uint64_t at, uint64_t end)
{
	int err = 0;

	filling->chunk = filling->chunk ?: malloc(CHUNK);
	if (!filling->chunk)
		return -ENOMEM;
	for (int64_t next; !err && at < end; at = next) {
		bool is_data;

		next = image_file_extent(&filling->from, at, end, &is_data);
		if (next < 0)
			return (int)next;
		if (!is_data)
			err = put_hole(filling, at, next);
		for (; !err && is_data && at < (uint64_t)next; at += CHUNK)
			err = copy_chunk(filling, MIN(CHUNK, next - at), at);
	}
	return err;
}

int fill_copy(struct node *node, struct store_file *file, uint64_t size)
{
	cleanup(filling_free) struct filling filling = {
		{ node->fs->image, node->lower, NULL }, file, .fresh = true, .put = store_write_all
	};

	return copy_range(&filling, 0, size);
}

static void set_held_mtime(struct node *node, const struct timespec *mtime)
{
	guard(&node->fs->lock);
	node->markers.holds_mtime = mtime;
	if (mtime)
		node->markers.mtime = *mtime;
}

int fill_release_mtime(struct node *node, struct store_obj *obj)
{
	int err = 0;

	if (node->markers.holds_mtime)
		err = layer_clear_mark(&node->fs->upper, obj, MARK_MTIME);
	if (!err)
		set_held_mtime(node, NULL);
	return err;
}

/* Filling moves the stored mtime, so meanwhile a marker holds the true one. */
static int hold_mtime(struct node *node, struct store_obj *obj)
{
	struct attr attr;
	int err;

	if (node->markers.holds_mtime)
		return 0;
	err = store_stat(obj, &attr);
	if (err)
		return err;
	/* If there is no room for it, a crash moves the time as an interrupted write may. */
	layer_set_mark(&node->fs->upper, obj, MARK_MTIME, marker_format_time(attr.mtime).text);
	set_held_mtime(node, &attr.mtime);
	return 0;
}

/* The file takes its new size when the marker goes. */
int fill_store_size(struct node *node, uint64_t size)
{
	autoput struct store_obj *obj = NULL;
	int err = node_reach(node, &obj) ?: hold_mtime(node, obj);

	node_withdraw(node, FUSEBPF_DATA);
	err = err ?: store_change(obj, &(struct attr){ .size = size }, CHANGE_SIZE);
	err = err ?: layer_clear_mark(&node->fs->upper, obj, MARK_UNSIZED);
	if (!err) {
		borrow_cut(node, size);
		borrow_set_data(node, DATA_METACOPY, NULL);
	}
	return err;
}

static int restore_mtime(struct node *node, struct store_obj *obj)
{
	if (!node->markers.holds_mtime)
		return 0;
	return store_change(obj, &(struct attr){ .mtime = node->markers.mtime }, CHANGE_MTIME);
}

int fill_range(struct node *node, uint64_t offset, uint64_t end)
{
	cleanup(filling_free) struct filling filling = { .from = { node->fs->image, node->lower } };
	autoput_file struct file_ref ref = { 0 };
	autoput struct store_obj *obj = NULL;
	int err = node_reach(node, &obj) ?: file_cache_get(node, &ref), restored;

	err = err ?: usage_claim_blocks(node, offset, end);
	if (err)
		return err;
	filling.to = ref.file;
	filling.put = change_is_privileged(obj) ? store_write_quietly : store_write_all;
	for (uint64_t next; !err && offset < end; offset = next) {
		bool own;

		next = borrow_run(node, offset, end, &own);
		if (own)
			continue;
		err = borrow_check_origin(node) ?: hold_mtime(node, obj);
		err = err ?: copy_range(&filling, offset, next);
	}
	restored = restore_mtime(node, obj);
	return err ?: restored;
}

int fill_finish(struct node *node)
{
	const struct layer *upper = &node->fs->upper;
	autoput_file struct file_ref ref = { 0 };
	autoput struct store_obj *obj = NULL;
	bool partial = node_is_partial(node);
	int err = node_reach(node, &obj) ?: file_cache_get(node, &ref);

	/* Sync first: after a crash, a file without the marker must hold its data. */
	err = err ?: restore_mtime(node, obj) ?: borrow_sync(node, ref.file);
	if (!err && partial)
		borrow_cut(node, 0);
	if (!err && partial)
		err = blocks_retire(upper, obj);
	node_withdraw(node, FUSEBPF_DATA);
	err = err ?: layer_clear_mark(upper, obj, MARK_METACOPY);
	if (err)
		return err;
	node->file.marks_synced = false;
	borrow_end(node);
	/* Without that marker, these mean nothing. */
	if (partial)
		layer_clear_mark(upper, obj, MARK_BLOCKS);
	if (node->markers.holds_mtime)
		layer_clear_mark(upper, obj, MARK_MTIME);
	if (node->markers.anchor == ANCHOR_RELATIVE || node->markers.anchor == ANCHOR_ABSOLUTE)
		layer_clear_mark(upper, obj, MARK_REDIRECT);
	set_held_mtime(node, NULL);
	return 0;
}

int fill_whole(struct node *node)
{
	autousage struct usage_change change = { 0 };
	int err;

	usage_begin(&change, node);
	err = node->borrowed_size ? fill_range(node, 0, node->borrowed_size) : 0;
	return err ?: fill_finish(node);
}
