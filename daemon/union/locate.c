// SPDX-License-Identifier: Apache-2.0
/* Finding a node's object, on its store and in the fast path. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/deadline.h"
#include "base/log.h"
#include "union/ctime.h"

static int walk_to_copy(const struct node *node, struct store_obj **out)
{
	struct unionfs *fs = node->fs;
	autofree char *path = NULL;
	int err;

	if (node->indexed)
		return store_walk(fs->index, node->indexed, out);
	if (node->parked)
		return store_walk(fs->work.dir, work_text(node->parked).text, out);
	if (fs->stuck || (!node->names && node != fs->root))
		return -EIO;
	path = node->names ? node_path(node->names->dir, node->names->stored) : strdup("");
	err = path ? store_walk(fs->upper.root, path, out) : -ENOMEM;
	/* The upper layer has changed under its mount. That must not pass for a miss. */
	return err == -ENOENT ? -EIO : err;
}

int node_open(const struct node *node, struct store_obj **out)
{
	int err;

	if (!node_has_copy(node))
		return image_open(node->fs->image, node->lower, out);
	if (node->copy == COPY_DAMAGED)
		return -EIO;
	*out = node->fs->stuck ? NULL : object_cache_get(node);
	if (*out)
		return 0;
	err = walk_to_copy(node, out);
	if (!err && node != node->fs->root)
		object_cache_add(node, *out);
	return err;
}

int node_reach(const struct node *node, struct store_obj **out)
{
	guard_read(&node->fs->tree_lock);
	return node_open(node, out);
}

char *node_describe(const struct node *node)
{
	char *text;

	guard_read(&node->fs->tree_lock);
	guard(&node->fs->lock);
	if (node->names)
		return node_path(node->names->dir, node->names->stored);
	if (node->indexed)
		return asprintf(&text, PATH_INDEX "/%s", node->indexed) < 0 ? NULL : text;
	return asprintf(&text, "(inode %ju)", (uintmax_t)node->ino) < 0 ? NULL : text;
}

void node_log_error(const struct node *node, const char *format, ...)
{
	autofree char *path = node_describe(node);
	char problem[256];
	va_list args;

	va_start(args, format);
	vsnprintf(problem, sizeof(problem), format, args);
	va_end(args);
	log_error("upper layer, /%s: %s", path ?: "", problem);
}

void node_adjust(struct node *node, struct attr *attr)
{
	uint64_t posted_ctime = node->cell->posted_ctime_ns;

	attr->ino = node->ino;
	if (node_is_dead(node))
		attr->nlink = 0;
	else if (!S_ISDIR(node->type))
		attr->nlink += node->lower_links - !!node->indexed - !!node->parked;
	else if (node->lower || node == node->fs->root)
		attr->nlink = 2 + node->subdirs;

	if (node->lower && node->ino == node->lower->attr.ino)
		attr->btime = node->lower->attr.btime;
	if (node->lower && node_borrows(node))
		attr->blocks =
			layer_shown_blocks(attr, node_is_partial(node), node->lower->attr.blocks);
	/* Each store has its own idea of these, which BPF could not foresee. */
	if (S_ISDIR(node->type)) {
		attr->size = NODE_DIR_SIZE;
		attr->blocks = NODE_DIR_SIZE / S_BLKSIZE;
	} else if (S_ISLNK(node->type) && !node->lower) {
		attr->blocks = 0;
	}
	if (node->data == DATA_UNSIZED)
		attr->size = node->borrowed_size;
	guard(&node->fs->lock);
	ctime_note(node, attr->ctime);
	if (posted_ctime)
		attr->ctime = timespec_of_ns(posted_ctime);
	if (node->markers.holds_mtime)
		attr->mtime = node->markers.mtime;
}

static int stat_copy(struct node *node, struct attr *attr)
{
	autoput struct store_obj *obj = NULL;
	int err = node_open(node, &obj) ?: store_stat(obj, attr);

	if (!err && S_ISCHR(attr->mode) && attr->rdev == ZERO_DEVICE_STAND_IN) {
		automarks struct marks marks = { 0 };

		err = layer_inspect(&node->fs->upper, obj, attr, &marks);
	}
	if (!err)
		node_adjust(node, attr);
	return err;
}

int node_stat(struct node *node, struct attr *attr)
{
	return node_has_copy(node) ? stat_copy(node, attr) : node_stat_origin(node, attr);
}

int node_stat_origin(struct node *node, struct attr *attr)
{
	int err = image_load_attr(node->fs->image, node->lower);

	if (err)
		return err;
	*attr = node->lower->attr;
	if (node_is_dead(node))
		attr->nlink = 0;
	return 0;
}

/* The id by which the fast path knows the node, or 0. */
static uint64_t published_id(const struct node *node)
{
	if (!node->fs->kernel.fast_path)
		return 0;
	if (node->id == TREE_ROOT_ID)
		return image_root(node->fs->image)->id;
	return image_is_id(node->id) ? node->id : 0;
}

void node_withdraw(const struct node *node, uint32_t what)
{
	if (published_id(node))
		fusebpf_withdraw_node(node->fs->kernel.fast_path, published_id(node), what);
}

void node_withdraw_name(const struct node *dir, const char *name)
{
	node_withdraw(dir, FUSEBPF_DATA);
	if (published_id(dir))
		fusebpf_withdraw_name(dir->fs->kernel.fast_path, published_id(dir), name);
}

void node_restore_name(const struct node *dir, const char *name)
{
	if (published_id(dir))
		fusebpf_restore_name(dir->fs->kernel.fast_path, published_id(dir), name);
}

bool node_publishes(const struct node *node)
{
	return node->lower && published_id(node) &&
	       fusebpf_is_answering(node->fs->kernel.fast_path);
}
