// SPDX-License-Identifier: Apache-2.0
/*
 * Passthrough, by which all clones map the same pages of an image's file where there is no fast
 * path. With that, union_map() serves instead.
 *
 * The kernel wants all opens of an inode to be alike: with one backing file, or with none. So the
 * opens of a file that may be shared are counted by kind, and the next one follows those that
 * exist.
 *
 * Nothing can move an open or a mapping from its backing file to a copy, and a writer must never
 * get the backing file. So a change of the bytes is refused while the mount has passthrough opens,
 * as it is for a running program. Otherwise it ends the sharing of that file in this mount.
 */
#include "union/open.h"

#include <unistd.h>

#include "base/deadline.h"
#include "image/backing.h"

/* close() does not wait for its RELEASE, so the next open may overtake that. */
#define RELEASE_WAIT_MS 1000
#define RELEASE_POLL_US 1000

static bool may_share(const struct node *node)
{
	const struct unionfs *fs = node->fs;

	return fs->kernel.sharing && image_is_id(node->id) &&
	       node->cell->sharing == SHARING_ALLOWED &&
	       (backing_classes(fs->image, node->lower) & fs->kernel.sharing);
}

/*
 * Under share_lock. Open for passthrough, if the file has a backing id or @fd can get one. It may
 * take @pin.
 */
static bool join(struct node *node, int fd, struct cache_pin **pin, struct tree_opened *reader)
{
	const struct tree_kernel *kernel = &node->fs->kernel;

	/* In this order, since a file that is not known may yet leave its class. */
	if (node->cell->plain_opens || !backing_is_known(node->fs->image, node->lower) ||
	    !may_share(node))
		return false;
	if (!node->cell->shared_opens) {
		node->cell->backing_id = fd < 0 ? fd : kernel->open_backing(kernel->context, fd);
		if (node->cell->backing_id <= 0)
			return false;
		node->pin = take(pin);
	}
	node_hold(node)->cell->shared_opens++;
	reader->handle = HANDLE_SHARED;
	reader->backing_id = node->cell->backing_id;
	return true;
}

/* True if it is open now, and no backing file is needed. */
static bool try_open(struct node *node, struct tree_opened *reader)
{
	guard(&node->share_lock);
	if (!node->cell->plain_opens)
		return join(node, -1, NULL, reader);
	node_hold(node)->cell->plain_opens++;
	reader->handle = HANDLE_PLAIN;
	return true;
}

static void open_with(struct node *node, int fd, struct cache_pin **pin, struct tree_opened *reader)
{
	guard(&node->share_lock);
	if (join(node, fd, pin, reader) || !may_share(node))
		return;
	node_hold(node)->cell->plain_opens++;
	reader->handle = HANDLE_PLAIN;
}

void share_open(struct node *node, struct tree_opened *reader)
{
	struct cache_pin *pin = NULL;
	autoclose int fd = -1;

	if (may_share(node))
		backing_classify(node->fs->image, node->lower);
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
	const struct tree_kernel *kernel = &node->fs->kernel;

	kernel->close_backing(kernel->context, node->cell->backing_id);
	cache_unpin(take(&node->pin));
}

/* False if share_drop_opens() has been there first. */
static bool count_close(struct node *node, bool is_plain)
{
	_Atomic uint32_t *opens = is_plain ? &node->cell->plain_opens : &node->cell->shared_opens;

	guard(&node->share_lock);
	if (!*opens)
		return false;
	if (--*opens)
		return true;
	if (!is_plain)
		close_backing(node);
	return true;
}

void share_close(struct node *node, bool is_plain)
{
	if (count_close(node, is_plain))
		node_put(node);
}

unsigned int share_drop_opens(struct node *node)
{
	unsigned int shared;

	guard(&node->share_lock);
	shared = atomic_exchange(&node->cell->shared_opens, 0);
	if (shared)
		close_backing(node);
	return shared + atomic_exchange(&node->cell->plain_opens, 0);
}

static bool try_end(struct node *node)
{
	guard(&node->share_lock);
	if (!may_share(node))
		return true;
	if (node->cell->shared_opens)
		return false;
	node_set_sharing(node, SHARING_ENDED);
	return true;
}

int share_prepare_write(struct node *node)
{
	struct timespec deadline = deadline_after(RELEASE_WAIT_MS);

	while (!try_end(node)) {
		if (deadline_passed(deadline))
			return -ETXTBSY;
		usleep(RELEASE_POLL_US);
	}
	return 0;
}
