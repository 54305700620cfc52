// SPDX-License-Identifier: Apache-2.0
/* Attributes, extended attributes and link targets. */
#include <errno.h>
#include <sys/xattr.h>

#include "image/publish.h"
#include "tree/change.h"
#include "union/blocks/fill.h"
#include "union/blocks/windows.h"
#include "union/copy_up.h"
#include "union/open.h"

/* A change that waits for Ceph may hold the tree, and the image's files must go on working. */
static int stat_node(struct node *node, struct attr *attr)
{
	if (!node_has_copy(node))
		return node_stat_origin(node, attr);
	guard_read(&node->fs->tree_lock);
	return node_stat(node, attr);
}

int union_getattr(struct unionfs *fs, uint64_t id, struct attr *attr)
{
	autoput_node struct node *node = NULL;
	int err = node_get(fs, id, &node);

	if (err)
		return err;
	err = stat_node(node, attr);
	if (!err && !node_has_copy(node) && node_publishes(node))
		publish_entry(fs->image, node->lower);
	return err;
}

static int add_times(struct node *node, struct attr *attr, unsigned int *what)
{
	struct attr old = { 0 };
	int err = *what ? 0 : union_getattr(node->fs, node->id, &old);

	if (!err)
		*what = change_add_times(&old, attr, *what);
	return err;
}

static int apply_change(struct node *node, struct attr *attr, unsigned int what)
{
	autoput struct store_obj *obj = NULL;
	int err = 0;

	guard(&node->copy_lock);
	guard_read(&node->fs->tree_lock);
	if (what & CHANGE_SIZE)
		windows_forget_size(node);
	if (what)
		err = node_open(node, &obj) ?: store_change(obj, attr, what);
	if (!err && (what & CHANGE_MTIME))
		err = fill_release_mtime(node, obj);
	return err ?: node_stat(node, attr);
}

int union_setattr(struct unionfs *fs, uint64_t id, struct attr *attr, unsigned int what)
{
	bool empties = (what & CHANGE_SIZE) && !attr->size;
	autoput_node struct node *node = NULL;
	autousage struct usage_change change = { 0 };
	bool cut = false;
	int err;

	err = node_get_writable(fs, id, &node) ?: add_times(node, attr, &what);
	if (err)
		return err;
	if (what & CHANGE_SIZE) {
		usage_begin(&change, node);
		err = share_prepare_write(node) ?: copy_up_resized(node, attr->size, &cut);
		err = err ?: usage_claim_length(node, attr->size);
	} else {
		err = copy_up(node);
	}
	/* Cutting it has also moved its mtime. */
	if (cut)
		what &= ~(CHANGE_SIZE | (attr->mtime.tv_nsec == UTIME_NOW ? CHANGE_MTIME : 0));
	err = err ?: apply_change(node, attr, what);
	if (!err && empties)
		node->cell->has_lost_data = false;
	return err;
}

int union_readlink(struct tree *tree, uint64_t id, char target[PATH_MAX])
{
	autoput_node struct node *node = NULL;
	autoput struct store_obj *obj = NULL;
	int err = node_get(union_of(tree), id, &node);

	if (err)
		return err;
	guard_read(&node->fs->tree_lock);
	err = node_open(node, &obj) ?: store_read_target(obj, target);
	if (!err && !node_has_copy(node) && node_publishes(node))
		publish_target(node->fs->image, node->lower, target);
	return err;
}

static ssize_t load_xattr(struct node *node, const char *name, char **value)
{
	autoput struct store_obj *obj = NULL;
	char stored[XATTR_NAME_MAX + 1];
	ssize_t size = marker_encode_xattr(name, stored);
	bool publishes;

	*value = NULL;
	/* A name that cannot be stored is not there. */
	if (size)
		return size == -ERANGE ? -ENODATA : size;
	publishes = !node_has_copy(node) && node_publishes(node);
	if (publishes)
		publish_entry(node->fs->image, node->lower);
	if (!node_has_copy(node) && !(node->lower->xattr_filter & fusebpf_xattr_bit(name)))
		return -ENODATA;
	size = node_reach(node, &obj) ?: store_load_xattr(obj, stored, value);
	/* It may have got a copy meanwhile, and then the value is not the image's. */
	if (size >= 0 && publishes && !node_has_copy(node))
		publish_xattr(node->fs->image, node->lower, name, *value ?: "", size);
	return size == -EOPNOTSUPP ? -ENODATA : size;
}

ssize_t union_getxattr(struct unionfs *fs, uint64_t id, const char *name, char **value)
{
	autoput_node struct node *node = NULL;

	*value = NULL;
	return node_get(fs, id, &node) ?: load_xattr(node, name, value);
}

ssize_t union_listxattr(struct unionfs *fs, uint64_t id, char **names)
{
	autoput_node struct node *node = NULL;
	autoput struct store_obj *obj = NULL;
	ssize_t length = node_get(fs, id, &node);

	*names = NULL;
	if (length)
		return length;
	guard_read(&fs->tree_lock);
	if (!node_has_copy(node) && !node->lower->xattr_filter)
		return 0;
	length = node_open(node, &obj) ?: store_load_xattr_names(obj, names);
	return tree_decode_xattr_names(*names, length, marker_decode_xattr);
}

/* A change that is bound to fail must not copy the file up. */
static int check_xattr(struct node *node, const char *name, int flags)
{
	autofree char *value = NULL;
	ssize_t size;

	if (node_has_copy(node) || !flags)
		return 0;
	size = load_xattr(node, name, &value);
	if (size >= 0)
		return flags & XATTR_CREATE ? -EEXIST : 0;
	return size == -ENODATA && (flags & XATTR_CREATE) ? 0 : (int)size;
}

static int set_xattr(struct node *node, const char *stored, const void *value, size_t size,
		     int flags)
{
	autoput struct store_obj *obj = NULL;

	/* Filling the file would remove a capability that it had not seen. */
	guard(&node->copy_lock);
	guard_read(&node->fs->tree_lock);
	return node_open(node, &obj) ?: store_setxattr(obj, stored, value, size, flags);
}

int union_setxattr(struct unionfs *fs, uint64_t id, const char *name, const void *value,
		   size_t size, int flags)
{
	autoput_node struct node *node = NULL;
	autousage struct usage_change change = { 0 };
	char stored[XATTR_NAME_MAX + 1];
	int err;

	err = marker_encode_xattr(name, stored) ?: node_get_writable(fs, id, &node);
	err = err ?: check_xattr(node, name, flags) ?: copy_up(node);
	if (err)
		return err;
	usage_begin(&change, node);
	err = usage_claim_xattr(&change, stored, size);
	err = err ?: set_xattr(node, stored, value, size, flags);
	change.is_exact &= !err;
	return err;
}

static int remove_xattr(struct node *node, const char *stored)
{
	autousage struct usage_change change = { 0 };
	autoput struct store_obj *obj = NULL;

	usage_begin(&change, node);
	guard_read(&node->fs->tree_lock);
	return node_open(node, &obj) ?: store_removexattr(obj, stored);
}

int union_removexattr(struct unionfs *fs, uint64_t id, const char *name)
{
	autoput_node struct node *node = NULL;
	char stored[XATTR_NAME_MAX + 1];
	int err;

	err = marker_encode_xattr(name, stored) ?: node_get_writable(fs, id, &node);
	err = err ?: check_xattr(node, name, XATTR_REPLACE);
	err = err ?: copy_up(node) ?: remove_xattr(node, stored);
	return tree_removexattr_result(name, err);
}
