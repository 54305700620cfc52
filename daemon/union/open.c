// SPDX-License-Identifier: Apache-2.0
#include "union/open.h"

#include <fcntl.h>

#include "image/backing.h"
#include "image/publish.h"
#include "union/blocks/borrow.h"
#include "union/blocks/unsaved.h"
#include "union/blocks/windows.h"

#define KIND_BITS 8

uint64_t open_writer_number(uint64_t handle)
{
	return handle >> KIND_BITS;
}

static bool is_kind(uint64_t handle, enum handle_kind kind)
{
	return handle % (1U << KIND_BITS) == kind;
}

/* A writer that does not use passthrough. */
static bool is_cached_writer(uint64_t handle)
{
	return is_kind(handle, HANDLE_WRITER) || is_kind(handle, HANDLE_LOCAL_WRITER);
}

/* Whether the image's file still has all of its bytes, and no more. */
static bool maps_origin(struct node *node)
{
	return node->fs->kernel.mappings && borrow_is_whole(node) &&
	       backing_is_mappable(node->fs->image, node->lower);
}

static void open_reader(struct node *node, struct tree_opened *opened)
{
	share_open(node, opened);
	if (node_borrows(node) && node_publishes(node))
		publish_entry(node->fs->image, node->lower);
	opened->direct = !opened->backing_id && borrow_is_direct(node);
	if (opened->direct && node_is_partial(node))
		windows_publish(node, 0, 0);
	opened->keeps_pages = !opened->backing_id;
	opened->asks_at_mmap = maps_origin(node);
}

int union_map(struct tree *tree, uint64_t id, bool is_shared)
{
	uint32_t kind = is_shared ? FUSEBPF_MAP_SHARED : FUSEBPF_MAP_PRIVATE;
	struct unionfs *fs = union_of(tree);
	autoput_node struct node *node = NULL;

	if (!(fs->kernel.mappings & kind) || node_get(fs, id, &node) || !maps_origin(node))
		return 0;
	if (node_publishes(node))
		publish_entry(fs->image, node->lower);
	return backing_for_mapping(fs->image, node->lower);
}

/* Returns the handle. */
static uint64_t add_writer(struct node *node, enum handle_kind kind)
{
	node_hold(node)->cell->writers++;
	return ++node->cell->last_writer << KIND_BITS | kind;
}

/* Whether each write is in its place when it returns, and so leaves nothing for close() to do. */
static bool writes_in_place(const struct node *node)
{
	const struct unionfs *fs = node->fs;

	return !fs->kernel.fast_path && store_traits(fs->upper.root).has_fds &&
	       !node_borrows(node) && !node->cell->lost_write;
}

static void open_writer(struct node *node, int flags, struct tree_opened *opened)
{
	bool is_in_place = writes_in_place(node);

	opened->handle = add_writer(node, is_in_place ? HANDLE_LOCAL_WRITER : HANDLE_WRITER);
	opened->keeps_pages = true;
	/* Only with FLUSH does close() write back what was changed through a mapping. */
	opened->needs_flush = !is_in_place || (flags & O_ACCMODE) != O_WRONLY;
}

int union_open(struct tree *tree, uint64_t id, int flags, struct tree_opened *opened)
{
	bool writes = (flags & O_ACCMODE) != O_RDONLY;
	autoput_node struct node *node = NULL;
	int err = (writes ? node_get_writable : node_get)(union_of(tree), id, &node);
	int backing_id = err ?: upper_passthrough_open(node, flags);

	if (backing_id < 0)
		return backing_id;
	*opened = (struct tree_opened){ .backing_id = backing_id };
	if (backing_id) {
		opened->handle = writes ? add_writer(node, HANDLE_UPPER_WRITER) : HANDLE_UPPER;
	} else if (writes) {
		err = share_prepare_write(node);
		if (err)
			return err;
		open_writer(node, flags, opened);
	} else {
		open_reader(node, opened);
	}
	return 0;
}

int union_flush(struct tree *tree, struct tree_file file, uint64_t owner)
{
	autoput_node struct node *node = NULL;

	(void)owner;
	if (is_cached_writer(file.handle))
		node = node_find(union_of(tree), file.id);
	return node ? node->cell->lost_write : 0;
}

/* False if node_drop_stale_counts() has been there first. */
static bool drop_writer(struct node *node)
{
	guard(&node->fs->lock);
	if (!node->cell->writers)
		return false;
	node->cell->writers--;
	return true;
}

void union_close(struct tree *tree, struct tree_file file, uint64_t flock_owner)
{
	autoput_node struct node *node = NULL;

	(void)flock_owner;
	if (file.handle)
		node = node_find(union_of(tree), file.id);
	if (!node)
		return;
	if (open_writer_number(file.handle) && drop_writer(node)) {
		if (!node->cell->writers) {
			unsaved_flush(node);
			file_cache_end_writing(node);
		}
		node_put(node);
	}
	if (!is_cached_writer(file.handle))
		share_close(node, is_kind(file.handle, HANDLE_PLAIN));
}

bool union_closes_at_once(uint64_t handle)
{
	return !handle || handle == HANDLE_UPPER || is_kind(handle, HANDLE_UPPER_WRITER) ||
	       is_kind(handle, HANDLE_LOCAL_WRITER);
}
