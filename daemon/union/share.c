// SPDX-License-Identifier: Apache-2.0
/*
 * The kernel wants all opens of an inode to be alike: with one backing file, or with none. So the
 * opens of a file that may be shared are counted by kind, and the next one follows those that exist.
 *
 * A writer must never get a backing file, since a shared mapping would write into it. So it ends the
 * sharing, and if passthrough opens exist it is refused with ESTALE. The kernel then looks the name
 * up again and gets a second id for the same node, which is a new inode with no opens.
 */
#include "union/share.h"

#include "image/backing.h"

enum {
	HANDLE_PLAIN = UNION_THROUGH_WRITER + 1,
	HANDLE_SHARED,
};

static bool may_share(const struct node *node)
{
	const struct unionfs *fs = node->fs;

	return fs->kernel.sharing && image_is_id(node->id) &&
	       node->kept->sharing <= SHARING_ENDING &&
	       (backing_classes(fs->image, node->lower) & fs->kernel.sharing);
}

/* Under share_lock, as are the next two. */
static bool join_fast_path(struct node *node, int fd, struct union_reader *reader)
{
	struct fusebpf_shared_open open;

	if (backing_open_share(node->fs->image, node->lower, fd, &open))
		return false;
	reader->handle = open.handle;
	reader->backing_id = open.backing_id;
	return true;
}

/* Open for passthrough, if the file has a backing id or @fd can get one. It may take @pin. */
static bool join(struct node *node, int fd, struct cache_pin **pin, struct union_reader *reader)
{
	const struct union_kernel *kernel = &node->fs->kernel;

	/* In this order, since a file that is not known may yet leave its class. */
	if (node->kept->plain_opens || !backing_is_known(node->fs->image, node->lower) ||
	    !may_share(node))
		return false;
	if (kernel->fast_path)
		return join_fast_path(node, fd, reader);
	if (!node->kept->shared_opens) {
		node->kept->backing_id = fd < 0 ? fd : kernel->open_backing(kernel->context, fd);
		if (node->kept->backing_id <= 0)
			return false;
		node->pin = take(pin);
	}
	node_hold(node)->kept->shared_opens++;
	reader->handle = HANDLE_SHARED;
	reader->backing_id = node->kept->backing_id;
	return true;
}

static void restore(const struct node *node)
{
	if (node->fs->kernel.fast_path && node->kept->sharing == SHARING_ALLOWED)
		fusebpf_restore_share(node->fs->kernel.fast_path, node->id);
}

/* True if that settles it, and no backing file is needed. */
static bool try_open(struct node *node, struct union_reader *reader)
{
	guard(&node->share_lock);
	if (!node->kept->plain_opens)
		return join(node, -1, NULL, reader);
	node_hold(node)->kept->plain_opens++;
	reader->handle = HANDLE_PLAIN;
	return true;
}

static void open_with(struct node *node, int fd, struct cache_pin **pin,
		      struct union_reader *reader)
{
	guard(&node->share_lock);
	if (join(node, fd, pin, reader) || !may_share(node))
		return;
	if (!node->kept->plain_opens && node->fs->kernel.fast_path) {
		node_withdraw(node, FUSEBPF_SHARE);
		/* Another mount may just have made the share, and BPF have opened it here. */
		if (join(node, -1, NULL, reader)) {
			restore(node);
			return;
		}
	}
	node_hold(node)->kept->plain_opens++;
	reader->handle = HANDLE_PLAIN;
}

void share_open(struct node *node, struct union_reader *reader)
{
	struct cache_pin *pin = NULL;
	autoclose int fd = -1;

	if (!may_share(node) || try_open(node, reader))
		return;
	if (backing_is_known(node->fs->image, node->lower))
		fd = backing_pin(node->fs->image, node->lower, &pin);
	open_with(node, fd, &pin, reader);
	cache_unpin(pin);
}

/* Under share_lock, once it has no shared_opens. */
static void close_backing(struct node *node)
{
	const struct union_kernel *kernel = &node->fs->kernel;

	kernel->close_backing(kernel->context, node->kept->backing_id);
	cache_unpin(take(&node->pin));
}

/* False if the open has been written off. */
static bool count_close(struct node *node, uint64_t handle)
{
	_Atomic uint32_t *opens =
		handle == HANDLE_PLAIN ? &node->kept->plain_opens : &node->kept->shared_opens;

	guard(&node->share_lock);
	if (!*opens)
		return false;
	if (--*opens)
		return true;
	if (handle == HANDLE_PLAIN)
		restore(node);
	else
		close_backing(node);
	return true;
}

unsigned int share_write_off(struct node *node)
{
	unsigned int shared;

	guard(&node->share_lock);
	shared = atomic_exchange(&node->kept->shared_opens, 0);
	if (shared)
		close_backing(node);
	return shared + atomic_exchange(&node->kept->plain_opens, 0);
}

void union_close_through(struct unionfs *fs, uint64_t id, uint64_t handle)
{
	if (handle == UNION_THROUGH_WRITER)
		union_close_writer(fs, id);
	union_close_reader(fs, id, HANDLE_SHARED);
}

void union_close_reader(struct unionfs *fs, uint64_t id, uint64_t handle)
{
	autoput_node struct node *node = NULL;

	if (fusebpf_is_share_handle(handle)) {
		backing_close_share(fs->image, handle);
	} else if (handle && (node = node_find(fs, id)) && count_close(node, handle)) {
		node_put(node);
	}
}

/* Under share_lock. Once FUSEBPF_SHARE is withdrawn, a result of false holds. */
static bool may_be_open(struct node *node)
{
	struct unionfs *fs = node->fs;

	/* A share's opens may be those of other mounts, but a plain one here rules out any here. */
	return node->kept->shared_opens || (!node->kept->plain_opens && fs->kernel.fast_path &&
					    backing_share_is_open(fs->image, node->lower));
}

int share_end(struct node *node, uint64_t id)
{
	guard(&node->share_lock);
	if (!may_share(node))
		return node_is_superseded(node, id) ? -ESTALE : 0;
	node_withdraw(node, FUSEBPF_SHARE);
	if (!may_be_open(node)) {
		node->kept->sharing = SHARING_ENDED;
		return 0;
	}
	node_withdraw(node, FUSEBPF_ATTR | FUSEBPF_DATA);
	node->kept->sharing = SHARING_ENDING;
	return -ESTALE;
}

static void expire_attributes(const struct node *node, uint64_t id)
{
	node->fs->kernel.holds(node->fs->kernel.context, id);
}

/* Not before a lookup: a writer that came by a descriptor or a bind mount must change nothing. */
void share_renew(struct node *node, const struct attr *attr)
{
	if (node->kept->sharing != SHARING_ENDING)
		return;
	guard(&node->share_lock);
	if (node->kept->sharing != SHARING_ENDING)
		return;
	node->kept->had_links = attr->nlink > 1;
	node->kept->sharing = may_be_open(node) ? SHARING_RENEWED : SHARING_ENDED;
	expire_attributes(node, node->id);
}

void share_note_unnamed(const struct node *node)
{
	if (node->kept->sharing == SHARING_RENEWED)
		expire_attributes(node, node_current_id(node));
}

/* Other names may still lead to the old inode, and stat() through them must tell of the file. */
void share_adjust(struct node *node, uint64_t id, struct attr *attr)
{
	if (!node_is_superseded(node, id) || node->kept->had_links)
		return;
	guard(&node->share_lock);
	/* The fast path counts the opens of all mounts, so they may come back from none. */
	node->lost_readers = node->lost_readers || !may_be_open(node);
	if (node->lost_readers)
		return;
	attr->size = node->lower->attr.size;
	attr->blocks = node->lower->attr.blocks;
	attr->mtime = node->lower->attr.mtime;
}

bool union_changes_unseen(struct unionfs *fs, uint64_t id)
{
	autoput_node struct node *node = node_find(fs, id);

	return node && (node_is_superseded(node, id) || node->kept->may_be_mapped);
}
