// SPDX-License-Identifier: Apache-2.0
/* A block is written before it is marked as held, so a reader finds its old bytes or its new ones. */
#include "union/blocks/borrow.h"

#include <errno.h>
#include <sys/param.h>

#include "image/data.h"
#include "image/publish.h"
#include "layer/blocks.h"
#include "union/blocks/join.h"
#include "union/blocks/mirror.h"
#include "union/blocks/windows.h"
#include "union/file_cache.h"
#include "union/proof.h"

#define SAMPLED_RUNS 1024
#define LIGHT_SHARE 8
/* What BPF could read in the time of one request to the daemon, roughly. */
#define ROUND_TRIP_BYTES (128 << 10)

struct run {
	uint64_t end;
	bool own;
};

bool borrow_is_loaded(const struct node *node)
{
	return node->blocks || !node_is_partial(node);
}

int borrow_check_origin(const struct node *node)
{
	return node->lower && !node->markers.origin_changed ? 0 : -EIO;
}

static int load(struct node *node, struct blocks **blocks)
{
	autoput struct store_obj *obj = NULL;
	int err = node_reach(node, &obj) ?:
			  blocks_load(&node->fs->upper, obj, node->borrowed_size, blocks);

	if (err || borrow_check_origin(node) || !(*blocks)->needs_stamp ||
	    blocks_is_complete(*blocks))
		return err;
	err = image_check_stamp(node->fs->image, node->lower, &(*blocks)->head.stamp);
	if (!err)
		proof_supply(node->fs, obj, node->lower);
	if (err != -ESTALE)
		return err;
	node->markers.origin_changed = true;
	node_log_error(node, "its origin has changed or gone");
	return 0;
}

void borrow_set_data(struct node *node, enum node_data data, struct blocks *blocks)
{
	guard(&node->map_lock);
	if (node->blocks)
		windows_withdraw(node, 0, UINT64_MAX);
	blocks_free(node->blocks);
	node->blocks = blocks;
	node_set_data(node, data);
}

int borrow_load(struct node *node)
{
	struct blocks *blocks = NULL;
	int err;

	if (node->data != DATA_MAP_UNREAD)
		return node->data == DATA_MAP_DAMAGED ? -EIO : 0;
	err = load(node, &blocks);
	if (err)
		blocks_free(blocks);
	else
		borrow_set_data(node, DATA_MAP_LOADED, blocks);
	if (err != -EBADMSG)
		return err;
	borrow_set_data(node, DATA_MAP_DAMAGED, NULL);
	node_log_error(node, "damaged block map");
	return -EIO;
}

static bool has_proof(struct node *node)
{
	struct mark_name name = layer_mark_name(&node->fs->upper, MARK_PROOF);
	autoput struct store_obj *obj = NULL;

	return !node_reach(node, &obj) && store_getxattr(obj, name.text, NULL, 0) >= 0;
}

int borrow_start(struct node *node)
{
	struct blocks *blocks;
	struct stamp stamp;
	int err = borrow_check_origin(node);

	/* Only a copy without a proof is judged by its stamp. */
	err = err ?: image_stamp(node->fs->image, node->lower, !has_proof(node), &stamp);
	err = err ?: blocks_new(node->borrowed_size, &stamp, &blocks);
	if (err)
		return err;
	node_withdraw(node, FUSEBPF_DATA);
	borrow_set_data(node, DATA_MAP_LOADED, blocks);
	return 0;
}

uint64_t borrow_run(const struct node *node, uint64_t offset, uint64_t end, bool *own)
{
	if (node->blocks)
		return blocks_run(node->blocks, offset, end, own);
	*own = !node_borrows(node) || offset >= node->borrowed_size;
	return *own ? end : MIN(end, node->borrowed_size);
}

int borrow_hold(struct node *node, uint64_t offset, uint64_t end)
{
	bool own;
	int err;

	guard(&node->map_lock);
	end = MIN(end, node->borrowed_size);
	if (offset >= end || (blocks_run(node->blocks, offset, end, &own) == end && own))
		return 0;
	err = blocks_add(node->blocks, offset, end);
	if (err) {
		windows_withdraw(node, offset, end);
		return err;
	}
	windows_hold(node, offset, end);
	if (offset < node->windows.end && join_is_scattered(node, offset))
		join_watch(node, offset, 0);
	return 0;
}

void borrow_cut(struct node *node, uint64_t limit)
{
	guard(&node->map_lock);
	windows_withdraw(node, limit, UINT64_MAX);
	node->borrowed_size = MIN(limit, node->borrowed_size);
	if (node->blocks)
		node->blocks->limit = node->borrowed_size;
}

void borrow_end(struct node *node)
{
	guard(&node->map_lock);
	windows_withdraw(node, 0, UINT64_MAX);
	mirror_free(node);
	blocks_free(take(&node->blocks));
	node_set_data(node, DATA_OWN);
}

void borrow_revert(struct node *node)
{
	autousage struct usage_change change = { 0 };

	if (!node->blocks || !node->blocks->grown || !node->blocks->limit)
		return;
	usage_begin(&change, node);
	node->cell->map_epoch++;
	borrow_set_data(node, node->blocks->stored ? DATA_MAP_UNREAD : DATA_METACOPY, NULL);
}

int borrow_sync(struct node *node, struct store_file *file)
{
	int err = store_order_writes(file, true);

	/* A store reports a loss once. The next sync would succeed, and save a map of zeros. */
	if (err && !node_is_dead(node))
		borrow_revert(node);
	if (err)
		node->cell->lost_write = err;
	return err;
}

static bool try_run(struct node *node, uint64_t offset, struct run *run)
{
	guard(&node->map_lock);
	if (!borrow_is_loaded(node))
		return false;
	run->end = borrow_run(node, offset, run->end, &run->own);
	/* Only a partial file has bytes past those it borrows. Other copies may be unsized. */
	if (run->own && node_borrows(node) && !node_is_partial(node))
		run->end = offset;
	return true;
}

/* At most up to the @run's end. It may be empty at the end of the file. */
static int find_run(struct node *node, uint64_t offset, struct run *run)
{
	int err = 0;

	while (!err && !try_run(node, offset, run)) {
		guard(&node->copy_lock);
		err = borrow_load(node);
	}
	return err;
}

/* Whether few direct reads would meet a block of the copy, and so go to the daemon. */
static bool is_lightly_changed(struct node *node)
{
	uint64_t at = 0, slow = 0;

	for (int runs = 0; runs < SAMPLED_RUNS && at < node->borrowed_size; runs++) {
		struct run run = { .end = node->borrowed_size };

		if (find_run(node, at, &run) || run.end <= at)
			return false;
		slow += run.own ? roundup(run.end - at, ROUND_TRIP_BYTES) : 0;
		at = run.end;
	}
	return at && slow <= at / LIGHT_SHARE;
}

int borrow_get_size(struct node *node, uint64_t *size)
{
	struct attr attr;
	int err;

	guard_read(&node->fs->tree_lock);
	err = node_stat(node, &attr);
	*size = err ? 0 : attr.size;
	return err;
}

bool borrow_is_whole(struct node *node)
{
	uint64_t size;

	if (!node_borrows(node) || node_is_partial(node) || borrow_check_origin(node) ||
	    node->cell->has_lost_data)
		return false;
	if (!node_has_copy(node))
		return true;
	return !borrow_get_size(node, &size) && size == node->lower->attr.size &&
	       size == node->borrowed_size;
}

bool borrow_is_direct(struct node *node)
{
	struct fusebpf_conn *conn = node->fs->kernel.fast_path;
	uint64_t size;

	if (!conn || !fusebpf_is_answering(conn) || !node_borrows(node) ||
	    borrow_check_origin(node) || !publish_is_direct(node->fs->image, node->lower))
		return false;
	if (node->lower->attr.size <= FUSEBPF_INLINE_MAX)
		return node_publishes(node);
	if (!node_is_partial(node))
		return true;
	/* Once a small file is complete, a direct reader would take every read to the daemon. */
	if (node->fs->bpf_reads_copies && !node->cell->awaits_completion)
		return !find_run(node, 0, &(struct run){ .end = 1 });
	return !borrow_get_size(node, &size) && size <= node->borrowed_size + size / LIGHT_SHARE &&
	       is_lightly_changed(node);
}

static ssize_t read_run(struct node *node, struct file_ref *ref, struct run run, void *buffer,
			uint64_t offset)
{
	if (run.own)
		return file_cache_get(node, ref) ?:
			       mirror_read_through(ref, buffer, run.end - offset, offset);
	return borrow_check_origin(node) ?:
		       image_read(node->fs->image, node->lower, buffer, run.end - offset, offset);
}

ssize_t borrow_read(struct node *node, void *buffer, size_t size, uint64_t offset)
{
	autoput_file struct file_ref ref = { 0 };
	uint64_t at = offset;
	unsigned int runs = 0;

	for (; at < offset + size; runs++) {
		struct run run = { .end = offset + size };
		ssize_t done = find_run(node, at, &run);

		if (!done && run.end > at)
			done = read_run(node, &ref, run, (char *)buffer + (at - offset), at);
		/* A short read would pass for the end of the file. */
		if (done < 0)
			return done;
		at += done;
		if (!done || at < run.end)
			break;
	}
	if (at > offset)
		windows_publish(node, offset, at);
	if (runs > 1 && node_is_partial(node))
		join_watch(node, offset, runs - 1);
	return (ssize_t)(at - offset);
}

int64_t borrow_seek(struct node *node, uint64_t offset, int whence)
{
	autoclose_image struct image_file origin = { node->fs->image, node->lower, NULL };
	autoput_file struct file_ref ref = { 0 };
	uint64_t size;
	int err = borrow_get_size(node, &size);

	if (err)
		return err;
	if (offset >= size)
		return -ENXIO;
	while (offset < size) {
		struct run run = { .end = size };
		int64_t end = find_run(node, offset, &run);
		bool is_data = false;

		if (!end && run.end == offset)
			break;
		if (!end && run.own)
			end = file_cache_get(node, &ref) ?:
				      store_extent(ref.file, offset, run.end, &is_data);
		else if (!end)
			end = borrow_check_origin(node) ?:
				      image_file_extent(&origin, offset, run.end, &is_data);
		if (end < 0)
			return end;
		if (is_data == (whence == SEEK_DATA))
			return (int64_t)offset;
		offset = end;
	}
	return whence == SEEK_DATA ? -ENXIO : (int64_t)offset;
}
