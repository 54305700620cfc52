// SPDX-License-Identifier: Apache-2.0
/*
 * Passthrough to the files of a local upper layer, for readers and writers alike. A mount has to
 * ask for it, since the daemon can neither see such I/O nor end it.
 *
 * It is for files with a private id that have all their bytes, and so will never need the daemon to
 * read or write them. The first open decides for as long as the kernel has the inode: a mapping of
 * the backing file outlives its open, and would not agree with pages that FUSE caches.
 */
#include <fcntl.h>

#include "host/root_reserve.h"
#include "union/commit.h"
#include "union/file_cache.h"
#include "union/open.h"

/* fcntl() could not take these from the backing file again, as dd does before a short block. */
#define STICKY_FLAGS (O_APPEND | O_DIRECT)

static bool is_candidate(const struct unionfs *fs, uint64_t id)
{
	return fs->kernel.passes_upper && !image_is_id(id) && fs->upper.root &&
	       store_traits(fs->upper.root).has_fds;
}

static bool is_self_contained(struct node *node)
{
	guard(&node->fs->lock);
	return S_ISREG(node->type) && !node_borrows(node) && !node->markers.holds_mtime &&
	       !node->cell->has_lost_data && !node->cell->lost_write;
}

/* The kernel writes to it with the credentials that this thread has now. */
static int open_backing(const struct tree_kernel *kernel, int fd)
{
	without_root_reserve_on(fd);
	return kernel->open_backing(kernel->context, fd);
}

/* As upper_passthrough_open(). @file is NULL if the node cannot be a backing file. */
static int join(struct node *node, struct store_file *file)
{
	const struct tree_kernel *kernel = &node->fs->kernel;
	struct node_cell *cell = node->cell;

	guard(&node->share_lock);
	if (cell->sharing == SHARING_ENDED)
		return 0;
	if (!cell->shared_opens) {
		int id = file ? open_backing(kernel, store_fd(file)) : -EIO;

		if (id <= 0 && cell->sharing == SHARING_UPPER)
			return id ?: -EIO;
		node_set_sharing(node, id > 0 ? SHARING_UPPER : SHARING_ENDED);
		if (id <= 0)
			return 0;
		cell->backing_id = id;
	}
	node_hold(node)->cell->shared_opens++;
	return cell->backing_id;
}

int upper_passthrough_open(struct node *node, int flags)
{
	autoput_file struct file_ref ref = { 0 };
	struct unionfs *fs = node->fs;
	int err = 0, backing_id;

	if (!is_candidate(fs, node->id) || node->cell->sharing == SHARING_ENDED)
		return 0;
	if (node->cell->sharing == SHARING_UPPER)
		err = file_cache_get(node, &ref);
	else if (!(flags & STICKY_FLAGS) && is_self_contained(node))
		file_cache_get(node, &ref);
	/* Its writes will sync the backing file alone, whose name must not be undone by a crash. */
	if (ref.file && (flags & O_DSYNC))
		err = commit_sync(fs);
	backing_id = err ?: join(node, ref.file);
	/* A write through a mapping moves the mtime, and FUSE is not told. */
	if (backing_id > 0 && (flags & O_ACCMODE) == O_RDWR &&
	    !atomic_exchange(&node->cell->may_be_mapped, true))
		fs->kernel.holds(fs->kernel.context, node->id);
	return backing_id;
}

bool union_changes_unseen(struct tree *tree, uint64_t id)
{
	struct unionfs *fs = union_of(tree);
	autoput_node struct node *node = is_candidate(fs, id) ? node_find(fs, id) : NULL;

	return node && node->cell->may_be_mapped;
}

struct backing_visitor {
	void (*visit)(struct fusebpf *fb, int32_t id);
	struct fusebpf *fb;
};

static void visit_backing(struct table_link *link, void *context)
{
	const struct node_cell *cell = container_of(link, struct node, by_id)->cell;
	const struct backing_visitor *visitor = context;

	if (cell->shared_opens)
		visitor->visit(visitor->fb, cell->backing_id);
}

void union_visit_backings(struct unionfs *fs, void (*visit)(struct fusebpf *fb, int32_t id),
			  struct fusebpf *fb)
{
	guard(&fs->lock);
	table_visit(&fs->by_id, visit_backing, &(struct backing_visitor){ visit, fb });
}
