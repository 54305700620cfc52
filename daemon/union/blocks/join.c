// SPDX-License-Identifier: Apache-2.0
#include "union/blocks/join.h"

#include <sys/param.h>

#include "layer/blocks.h"
#include "store/local/room.h"
#include "union/blocks/borrow.h"
#include "union/blocks/partial.h"

#define BLOCK BLOCKMAP_BLOCK_SIZE
#define UNIT (BLOCKMAP_UNIT_BLOCKS * BLOCK)
#define WINDOW FUSEBPF_WINDOW_SIZE
#define WATCHES 256
/* A window is joined once its reads have been split so often. */
#define MIN_SPLITS 64
/* How much is filled and synced while writers of the file wait. */
#define SLICE (4 * UNIT)
/* Of the store, this share and these bytes must stay free. */
#define FREE_SHARE 4
#define FREE_BYTES (256ULL << 20)

/* A window of a file, whether or not BPF has it. */
struct join_watch {
	uint64_t id; /* of the node, or 0 */
	uint64_t index;
	uint64_t splits; /* of the daemon's reads */
};

/* In the daemon, one more read of a local file is next to nothing beside the request's own cost. */
static bool splits_are_costly(const struct unionfs *fs)
{
	return fs->kernel.fast_path || store_traits(fs->upper.root).is_slow;
}

/* A watch takes the place of any other in its slot. Those of one file's next windows differ. */
void join_watch(struct node *node, uint64_t offset, unsigned int splits)
{
	struct unionfs *fs = node->fs;
	uint64_t index = offset / WINDOW;
	struct join_watch *watch;

	if (!splits_are_costly(fs))
		return;
	guard(&fs->lock);
	fs->watches = fs->watches ?: calloc(WATCHES, sizeof(*fs->watches));
	if (!fs->watches)
		return;
	watch = &fs->watches[((node->id * 0x9e3779b97f4a7c15ULL >> 32) + index) % WATCHES];
	if (watch->id != node->id || watch->index != index)
		*watch = (struct join_watch){ node->id, index, 0 };
	watch->splits += splits;
}

bool join_is_scattered(const struct node *node, uint64_t offset)
{
	uint64_t at = offset - offset % UNIT, end = MIN(at + UNIT, node->borrowed_size);
	unsigned int runs = 0;

	while (node->blocks && at < end && runs < JOIN_MIN_RUNS) {
		bool own;

		at = blocks_run(node->blocks, at, end, &own);
		runs += own;
	}
	return runs >= JOIN_MIN_RUNS;
}

/* Whatever it took of a mount's own limit, some write would later be refused for. */
static bool has_room(struct unionfs *fs)
{
	struct statvfs st;
	uint64_t available, used;

	if (fs->usage.limit.bytes || (!fs->staged && local_has_owner_quotas(fs->upper.root)) ||
	    store_statfs(fs->upper.root, &st))
		return false;
	available = st.f_bavail * st.f_frsize;
	used = (st.f_blocks - st.f_bfree) * st.f_frsize;
	return available >= MAX(FREE_BYTES, (used + available) / FREE_SHARE) + WINDOW;
}

/*
 * Under copy_lock. The end of the first scattered units in the range, to whose start it moves
 * @offset. The file's first borrowed block is left out: BPF does not read a file that is complete.
 */
static uint64_t find_slice(struct node *node, uint64_t *offset, uint64_t end)
{
	uint64_t stop;

	while (*offset < end && !join_is_scattered(node, *offset))
		*offset += UNIT;
	stop = *offset;
	while (stop < MIN(end, *offset + SLICE) && join_is_scattered(node, stop))
		stop += UNIT;
	if (!blocks_is_complete(node->blocks))
		*offset = MIN(stop, MAX(*offset, node->blocks->own_until + BLOCK));
	return stop;
}

/* Whatever goes wrong must be the joining's alone, so the file has nothing else outstanding. */
static bool is_settled(const struct node *node)
{
	return node->blocks && blocks_is_limit_stored(node->blocks) && !node->save.is_due &&
	       !node_is_dead(node) && !node->cell->lost_write && !node->cell->has_lost_data &&
	       !borrow_check_origin(node);
}

/* It moves @offset on, and to @end if there is no more to be done. */
static void join_slice(struct node *node, uint64_t *offset, uint64_t end, int64_t *budget)
{
	autoput_file struct file_ref ref = { 0 };
	autousage struct usage_change change = { 0 };
	uint64_t start = *offset, stop;

	*offset = end;
	if (file_cache_get(node, &ref))
		return;
	usage_begin(&change, node);
	guard(&node->copy_lock);
	if (!is_settled(node))
		return;
	stop = find_slice(node, &start, end);
	if (start == stop)
		return;
	node->fs->changed = true;
	*budget -= (int64_t)(stop - start);
	if (!partial_fill_range(&ref, start, stop))
		*offset = stop;
}

static bool may_go_on(const struct unionfs *fs, const int64_t *budget)
{
	return *budget > 0 && !fs->is_busy && !fs->stuck;
}

static bool has_scattered_unit(struct node *node, uint64_t offset, uint64_t end)
{
	guard(&node->map_lock);
	while (offset < end && !join_is_scattered(node, offset))
		offset += UNIT;
	return offset < end;
}

/* Returns whether the watch is of any more use. */
static bool attend(struct unionfs *fs, struct join_watch watch, int64_t *budget)
{
	autoput_node struct node *node = node_find(fs, watch.id);
	uint64_t offset = watch.index * WINDOW, end = offset + WINDOW;
	uint64_t splits =
		watch.splits + fusebpf_get_splits(fs->kernel.fast_path, watch.id, watch.index);

	if (!node || !has_scattered_unit(node, offset, end))
		return false;
	if (splits < MIN_SPLITS)
		return watch.splits ||
		       fusebpf_has_window(fs->kernel.fast_path, watch.id, watch.index);
	/* The next checkpoint saves it. */
	if (node->save.is_due)
		return true;
	if (!has_room(fs))
		return false;
	/* BPF's count starts again when the window changes, and the rest may take another turn. */
	join_watch(node, offset, MIN_SPLITS);
	while (offset < end && may_go_on(fs, budget))
		join_slice(node, &offset, end, budget);
	return offset < end;
}

static struct join_watch *get_watches(struct unionfs *fs)
{
	guard(&fs->lock);
	return fs->watches;
}

static struct join_watch watch_read(struct unionfs *fs, const struct join_watch *slot)
{
	guard(&fs->lock);
	return *slot;
}

static void watch_end(struct unionfs *fs, struct join_watch *slot, struct join_watch watch)
{
	guard(&fs->lock);
	if (slot->id == watch.id && slot->index == watch.index)
		slot->id = 0;
}

void union_join(struct unionfs *fs, int64_t *budget)
{
	struct join_watch *slots = get_watches(fs);

	if (atomic_exchange(&fs->is_busy, false) || !slots)
		return;
	for (size_t i = 0; i < WATCHES && may_go_on(fs, budget); i++) {
		struct join_watch watch = watch_read(fs, &slots[i]);

		if (watch.id && !attend(fs, watch, budget))
			watch_end(fs, &slots[i], watch);
	}
}
