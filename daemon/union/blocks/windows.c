// SPDX-License-Identifier: Apache-2.0
/*
 * A local copy is itself the backing file of its blocks, so BPF reads the pages that the daemon
 * writes, and writing a held block again changes no window. It is published only while the daemon
 * has it open, which bounds such files and frees a deleted one's space as early as ever.
 */
#include "union/blocks/windows.h"

#include <linux/magic.h>
#include <sys/param.h>
#include <sys/vfs.h>

#include "image/publish.h"
#include "image/window.h"
#include "layer/blocks.h"
#include "store/local/local.h"
#include "union/blocks/borrow.h"
#include "union/blocks/join.h"
#include "union/blocks/mirror.h"
#include "union/file_cache.h"

#define BLOCK FUSEBPF_WINDOW_BLOCK_SIZE
#define WINDOW FUSEBPF_WINDOW_SIZE
/* The cache numbers its spaces upwards, and never gets this far. */
#define COPIES_SPACE UINT64_MAX
/* How many windows follow those of a read, and those of one that has come to a window's start. */
#define AHEAD 2
#define AHEAD_IN_ORDER 15

/*
 * A reader's buffer may fault while the kernel reads the backing file for it. Where reads lock the
 * inode, as in XFS, it could so hold up the daemon's writes for as long as it liked.
 */
static bool reads_without_lock(int fd)
{
	struct statfs st;

	return !fstatfs(fd, &st) && (st.f_type == EXT4_SUPER_MAGIC || st.f_type == TMPFS_MAGIC ||
				     st.f_type == BTRFS_SUPER_MAGIC);
}

void windows_start(struct unionfs *fs)
{
	fs->bpf_reads_copies = fs->kernel.fast_path && fs->upper.root &&
			       store_traits(fs->upper.root).has_fds &&
			       reads_without_lock(local_fd(fs->upper.root));
}

struct fusebpf_data_id windows_copy_id(struct node *node)
{
	static _Atomic uint64_t last_object;

	if (!node->windows.object)
		node->windows.object = ++last_object;
	return (struct fusebpf_data_id){ COPIES_SPACE, node->windows.object };
}

void windows_withdraw(struct node *node, uint64_t offset, uint64_t end)
{
	uint64_t size = node->windows.file_size;

	end = MIN(end, node->windows.end);
	if (offset < end)
		fusebpf_withdraw_range(node->fs->kernel.fast_path, node->id, offset, end - offset);
	if (offset < end && offset / BLOCK <= size / BLOCK && size / BLOCK <= (end - 1) / BLOCK)
		node->windows.file_size = 0;
}

void windows_forget_size(struct node *node)
{
	guard(&node->map_lock);
	if (node->windows.file_size)
		windows_withdraw(node, node->windows.file_size, UINT64_MAX);
}

void windows_redirect(struct node *node, uint64_t offset, uint64_t end)
{
	end = MIN(end, node->windows.end);
	if (offset < end)
		fusebpf_redirect_range(node->fs->kernel.fast_path, node->id, offset, end - offset,
				       windows_copy_id(node));
}

void windows_hold(struct node *node, uint64_t offset, uint64_t end)
{
	node->windows.changes++;
	if (node->fs->bpf_reads_copies)
		windows_redirect(node, offset, end);
	else
		windows_withdraw(node, offset, end);
}

void windows_close_copy(struct node *node)
{
	guard(&node->map_lock);
	mirror_free(node);
	if (node->windows.object)
		fusebpf_drop_data(node->fs->kernel.fb, windows_copy_id(node));
}

/* Returns its size, or 0 if BPF cannot read it. */
static uint64_t publish_copy(struct node *node)
{
	autoput_file struct file_ref ref = { 0 };
	struct attr attr;

	if (!node->fs->bpf_reads_copies || !node_is_partial(node) || file_cache_get(node, &ref) ||
	    store_file_stat(ref.file, &attr))
		return 0;
	guard(&node->map_lock);
	fusebpf_publish_file(node->fs->kernel.fb, windows_copy_id(node), store_fd(ref.file), 0,
			     UINT64_MAX);
	return attr.size;
}

static void exclude(struct fusebpf_window *window, uint64_t index, uint64_t offset, uint64_t end)
{
	window_exclude(&window->sources[0], index, offset, end);
	window_exclude(&window->sources[1], index, offset, end);
}

/* Under map_lock. Returns how many runs of the copy's own bytes the window has. */
static unsigned int add_copy(struct node *node, struct fusebpf_window *window, uint64_t index,
			     uint64_t copy_size)
{
	uint64_t end = window->file_size ?: (index + 1) * WINDOW;
	struct fusebpf_window_source copy = { 0 };
	unsigned int runs = 0;

	for (uint64_t at = index * WINDOW, next; at < end; at = next) {
		bool own;

		next = borrow_run(node, at, end, &own);
		if (!own)
			continue;
		runs++;
		exclude(window, index, at, next);
		if (!node->blocks || at >= copy_size)
			continue;
		copy.data = windows_copy_id(node);
		window_include(&copy, index, at,
			       next == window->file_size ? roundup(next, BLOCK) :
							   MIN(next, copy_size));
	}
	exclude(window, index, roundup(end, BLOCK), (index + 1) * WINDOW);
	if (copy.data.object)
		window->sources[1] = copy;
	return runs;
}

static bool has_window(const struct node *node, uint64_t index)
{
	return fusebpf_has_window(node->fs->kernel.fast_path, node->id, index);
}

/* @copy_size is as from publish_copy(). Under copy_lock, unless @file_size is 0. */
static void publish_window(struct node *node, uint64_t index, uint64_t copy_size,
			   uint64_t file_size)
{
	struct fusebpf_window window;
	unsigned int runs, splits = 0;

	/* Replacing a window starts its count again. */
	if (file_size && has_window(node, index))
		splits = fusebpf_get_splits(node->fs->kernel.fast_path, node->id, index);
	window_describe(node->fs->image, node->lower, index, &window);
	window.file_size = file_size;

	guard(&node->map_lock);
	if (!node_borrows(node) || !borrow_is_loaded(node) || borrow_check_origin(node))
		return;
	runs = add_copy(node, &window, index, copy_size);
	node->windows.end = MAX(node->windows.end, (index + 1) * WINDOW);
	if (fusebpf_publish_window(node->fs->kernel.fast_path, node->id, index, &window))
		return;
	if (file_size || node->windows.file_size / WINDOW == index)
		node->windows.file_size = file_size;
	if (runs >= JOIN_MIN_RUNS)
		join_watch(node, index * WINDOW, splits);
}

/*
 * If the file ends before @horizon, tell BPF where, which spares each reader the last round trip.
 * A writer would only have that withdrawn again.
 */
static void publish_end(struct node *node, uint64_t horizon, uint64_t copy_size)
{
	uint64_t size = node->windows.file_size;

	if (!node_is_partial(node) || node->cell->writers ||
	    horizon < MAX(node->borrowed_size, copy_size) ||
	    (size && has_window(node, size / WINDOW)) || pthread_mutex_trylock(&node->copy_lock))
		return;
	if (!borrow_get_size(node, &size) && size && size <= horizon)
		publish_window(node, size / WINDOW, copy_size, size);
	pthread_mutex_unlock(&node->copy_lock);
}

/* Appending changes no map, so windows learn of it only once the new bytes are read. */
static void list_appended(struct node *node, uint64_t offset, uint64_t end)
{
	guard(&node->map_lock);
	if (node->blocks)
		windows_redirect(node, roundup(MAX(offset, node->borrowed_size), BLOCK),
				 end - end % BLOCK);
}

void windows_publish(struct node *node, uint64_t offset, uint64_t end)
{
	struct fusebpf_conn *conn = node->fs->kernel.fast_path;
	bool is_in_order = roundup(offset, WINDOW) <= end;
	uint64_t copy_size, horizon;

	if (!conn || !fusebpf_is_answering(conn) || borrow_check_origin(node) ||
	    node->cell->has_lost_data)
		return;
	if (node_publishes(node))
		publish_entry(node->fs->image, node->lower);
	if (node->lower->attr.size <= FUSEBPF_INLINE_MAX ||
	    !(node_has_copy(node) || node->lower->partial))
		return;
	copy_size = publish_copy(node);
	horizon = MAX(end, offset + 1) + (is_in_order ? AHEAD_IN_ORDER : AHEAD) * WINDOW;
	horizon = roundup(horizon, WINDOW);
	publish_end(node, horizon, copy_size);
	horizon = MIN(horizon, MAX(node->borrowed_size, copy_size));
	/* The nearest last, since the oldest are evicted first. */
	for (uint64_t index = howmany(horizon, WINDOW); index-- > offset / WINDOW;)
		if (!has_window(node, index))
			publish_window(node, index, copy_size, 0);
	if (end > node->borrowed_size)
		list_appended(node, offset, MIN(horizon, copy_size));
}
