// SPDX-License-Identifier: Apache-2.0
/*
 * A change goes into the copy, the blocks at its two ends are completed from the origin, and only
 * then are its blocks marked. Until that, what the copy has in a borrowed block means nothing.
 */
#include "union/blocks/partial.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/param.h>

#include "image/data.h"
#include "layer/blocks.h"
#include "union/blocks/borrow.h"
#include "union/blocks/fill.h"
#include "union/blocks/mirror.h"
#include "union/blocks/small.h"
#include "union/blocks/unsaved.h"
#include "union/blocks/windows.h"

#define BLOCK BLOCKMAP_BLOCK_SIZE
/* Copying this much costs no more than keeping a map. */
#define SMALL_FILE (128UL << 10)
/* How much is filled while writers of the file wait. */
#define SLICE (32UL << 20)

bool partial_suits(const struct unionfs *fs, uint64_t size)
{
	return !fs->whole_copies && size > SMALL_FILE && size <= MARKER_MAX_LIMIT;
}

/* Only an origin marker ties a map to the bytes that it leaves out. */
static bool can_have_map(const struct node *node)
{
	return node->markers.has_origin && node->markers.anchor != ANCHOR_RELATIVE &&
	       node->borrowed_size <= MARKER_MAX_LIMIT;
}

static int release_mtime(struct node *node)
{
	autoput struct store_obj *obj = NULL;

	if (!node->markers.holds_mtime)
		return 0;
	return node_reach(node, &obj) ?: fill_release_mtime(node, obj);
}

/* Read its map or store its length, whichever it lacks. */
static int make_ready(struct node *node)
{
	return node->data == DATA_UNSIZED ? fill_store_size(node, node->borrowed_size) :
					    borrow_load(node);
}

/* For a change from @offset on. Afterwards the file is whole, or has its @blocks. */
static int make_changeable(struct node *node, uint64_t offset)
{
	bool needs_no_map = node->data == DATA_MAP_DAMAGED && !node->borrowed_size;
	int err = needs_no_map ? 0 : make_ready(node);
	bool stays_partial = partial_suits(node->fs, node->borrowed_size);

	if (err || !node_borrows(node))
		return err;
	if (node->borrowed_size <= SMALL_FILE && small_may_borrow(node, offset))
		stays_partial = node->cell->awaits_completion || !small_add(node);
	if (!node->blocks)
		return stays_partial && can_have_map(node) ? borrow_start(node) : fill_whole(node);
	return stays_partial || borrow_check_origin(node) ? 0 : fill_whole(node);
}

/* Before a change that lies within the range. */
static int begin(struct node *node, uint64_t offset, uint64_t end)
{
	int err = make_changeable(node, offset);

	windows_forget_size(node);
	if (!err && node->blocks && end > node->borrowed_size &&
	    !blocks_is_limit_stored(node->blocks)) {
		unsaved_save_deleted(node);
		err = unsaved_save(node);
	}
	return err;
}

/* Of a range within one block. */
static int copy_if_borrowed(const struct file_ref *ref, uint64_t offset, uint64_t end)
{
	struct node *node = ref->node;
	char bytes[BLOCK];
	ssize_t done;
	bool own;

	end = borrow_run(node, offset, end, &own);
	if (own)
		return 0;
	done = borrow_check_origin(node) ?:
		       image_read(node->fs->image, node->lower, bytes, end - offset, offset);
	if (done != (ssize_t)(end - offset))
		return done < 0 ? (int)done : -EIO;
	return store_write_all(ref->file, bytes, done, offset);
}

/* Give the copy what a change to the range leaves as it was of its first and last blocks. */
static int prepare_edges(const struct file_ref *ref, uint64_t offset, uint64_t end)
{
	int err = release_mtime(ref->node);

	if (err || offset >= ref->node->borrowed_size)
		return err;
	mirror_invalidate(ref->node, offset, end);
	return copy_if_borrowed(ref, offset - offset % BLOCK, offset) ?:
		       copy_if_borrowed(ref, end, roundup(end, BLOCK));
}

ssize_t partial_write(const struct file_ref *ref, typeof(store_write) *writer, const void *buffer,
		      size_t size, uint64_t offset)
{
	struct node *node = ref->node;
	ssize_t done;
	uint64_t end;
	bool own;

	guard(&node->copy_lock);
	done = begin(node, offset, offset + size) ?: usage_claim_write(node, offset, &size);
	if (!done && node->blocks)
		done = prepare_edges(ref, offset, offset + size);
	done = done ?: writer(ref->file, buffer, size, offset);
	if (done <= 0 || !node->blocks)
		return done;

	/* A short write has not completed its last block. */
	end = offset + done;
	borrow_run(node, end, end + 1, &own);
	if ((size_t)done < size && !own)
		end -= end % BLOCK;
	if (end <= offset)
		return -ENOSPC;
	return borrow_hold(node, offset, end) ?: unsaved_note(ref) ?: (ssize_t)(end - offset);
}

/* The range starts and ends with a block. */
static int fill_and_save(const struct file_ref *ref, uint64_t offset, uint64_t end)
{
	int err = fill_range(ref->node, offset, end) ?: borrow_hold(ref->node, offset, end);

	return err ?: unsaved_note(ref) ?: unsaved_save(ref->node);
}

int partial_fill_range(const struct file_ref *ref, uint64_t offset, uint64_t end)
{
	return fill_and_save(ref, offset, end) ?: release_mtime(ref->node);
}

/* A limit counts only the blocks that a file holds, so under one, to reserve is to copy. */
static int reserve(const struct file_ref *ref, uint64_t offset, uint64_t end)
{
	end = MIN(roundup(end, BLOCK), ref->node->borrowed_size);
	if (!ref->node->fs->usage.limit.bytes || offset >= end)
		return 0;
	return fill_and_save(ref, offset - offset % BLOCK, end);
}

int partial_allocate(const struct file_ref *ref, int mode, uint64_t offset, uint64_t length)
{
	bool zeroes = mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE);
	struct node *node = ref->node;
	uint64_t end = offset + length;
	int err;

	guard(&node->copy_lock);
	err = begin(node, 0, mode & FALLOC_FL_KEEP_SIZE ? 0 : end);
	if (!err && node->blocks)
		err = zeroes ? usage_claim_blocks(node, offset, end) : reserve(ref, offset, end);
	if (err)
		return err;
	if (!node->blocks)
		return store_allocate(ref->file, mode, offset, length);
	err = zeroes ? prepare_edges(ref, offset, end) : release_mtime(node);
	err = err ?: store_allocate(ref->file, mode, offset, length);
	if (!err && zeroes)
		err = borrow_hold(node, offset, end);
	return err ?: unsaved_note(ref);
}

int partial_hold(struct node *node, uint64_t offset, uint64_t end)
{
	autoput_file struct file_ref ref = { 0 };
	int err = file_cache_get(node, &ref);

	guard(&node->copy_lock);
	err = err ?: make_ready(node);
	if (err || !node_borrows(node))
		return err;
	err = node->blocks ? 0 : borrow_start(node);
	return err ?: borrow_hold(node, offset, end) ?: unsaved_note(&ref);
}

/* Even a file with a damaged map can be emptied. */
static int shrink(const struct file_ref *ref, uint64_t size)
{
	struct attr attr = { .size = size, .mtime.tv_nsec = UTIME_NOW };
	struct node *node = ref->node;
	autoput struct store_obj *obj = NULL;
	int err = size ? borrow_load(node) : 0;

	err = err ?: node_reach(node, &obj);
	node_withdraw(node, FUSEBPF_DATA);
	windows_forget_size(node);
	err = err ?: store_change(obj, &attr, CHANGE_SIZE);
	if (err)
		return err;
	borrow_cut(node, size);

	/* The file is sound as it is, so the rest may fail. */
	if (store_change(obj, &attr, CHANGE_MTIME) || fill_release_mtime(node, obj))
		return 0;
	if (!partial_suits(node->fs, size) && (!size || !borrow_check_origin(node)))
		fill_whole(node);
	else
		make_changeable(node, 0);
	unsaved_note(ref);
	return 0;
}

int partial_resize(struct node *node, uint64_t size, bool *cut)
{
	autoput_file struct file_ref ref = { 0 };
	int err = file_cache_get(node, &ref);

	guard(&node->copy_lock);
	if (!err && node->data == DATA_UNSIZED)
		err = fill_store_size(node, MIN(size, node->borrowed_size));
	if (err || !node_borrows(node))
		return err;
	if (size > node->borrowed_size)
		return begin(node, 0, size) ?: unsaved_note(&ref);
	if (size == node->borrowed_size && partial_suits(node->fs, size))
		return 0;
	err = shrink(&ref, size);
	*cut = !err;
	return err;
}

int partial_fill_some(struct node *node, uint64_t *offset)
{
	autoput_file struct file_ref ref = { 0 };
	autousage struct usage_change change = { 0 };
	int err = file_cache_get(node, &ref);
	uint64_t end;

	usage_begin(&change, node);
	guard(&node->copy_lock);
	err = err ?: make_ready(node);
	if (err || !node_borrows(node))
		return err;
	/* This also picks up the blocks that a failed sync has given back. */
	end = *offset + SLICE;
	if (end >= node->borrowed_size || !can_have_map(node))
		return fill_whole(node);

	err = node->blocks ? 0 : borrow_start(node);
	err = err ?: fill_and_save(&ref, *offset, end);
	*offset = end;
	return err;
}
