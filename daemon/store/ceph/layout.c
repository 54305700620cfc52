// SPDX-License-Identifier: Apache-2.0
/*
 * A file's pool, namespace and striping are those of the nearest directory with a layout at the
 * time when it is created. A rename does not change them.
 */
#include "store/ceph/client.h"

#include <string.h>

#define LAYOUT_SIZE 512
#define NAMESPACE_KEY " pool_namespace="
#define XATTR_NAMESPACE "ceph.file.layout.pool_namespace"

/* The client knows this much without asking the MDS. */
static bool has_layout(struct store_obj *dir)
{
	return ceph_ll_stripe_unit(ON(dir));
}

/* The directory that gives new files in @dir their layout. NULL if it is above the client's top. */
static struct store_obj *find_layout(struct store_obj *dir)
{
	autoput struct store_obj *at = store_get(dir);

	while (at && !has_layout(at)) {
		struct store_obj *parent = NULL;

		cephfs_parent(at, &parent);
		store_put(at);
		at = parent;
	}
	return take(&at);
}

/* Empty if @dir is NULL. */
static int read_layout(struct store_obj *dir, char text[LAYOUT_SIZE])
{
	ssize_t length = dir ? store_getxattr(dir, "ceph.dir.layout", text, LAYOUT_SIZE - 1) : 0;

	text[length < 0 ? 0 : length] = 0;
	return length < 0 && length != -ENODATA ? (int)length : 0;
}

/* 1 if they differ, and then @wanted is that of @to_dir. */
static int compare_layouts(struct store_obj *from_dir, struct store_obj *to_dir,
			   char wanted[LAYOUT_SIZE])
{
	autoput struct store_obj *from = find_layout(from_dir), *to = find_layout(to_dir);
	char other[LAYOUT_SIZE];
	int err;

	if (from == to || (from && to && cephfs_obj(from)->inode == cephfs_obj(to)->inode))
		return 0;
	err = read_layout(from, other) ?: read_layout(to, wanted);
	return err ?: strcmp(other, wanted) != 0;
}

bool cephfs_same_layout(struct store_obj *first, struct store_obj *second)
{
	char text[LAYOUT_SIZE];

	return !compare_layouts(first, second, text);
}

int cephfs_inherit_layout(struct store_obj *file, struct store_obj *made_in,
			  struct store_obj *bound_for)
{
	char wanted[LAYOUT_SIZE], *space;
	struct attr attr;
	int err = store_stat(file, &attr);

	/* The call may be repeated, but a file that has had data keeps its layout. */
	if (err || attr.size)
		return err;
	err = compare_layouts(made_in, bound_for, wanted);
	if (err <= 0)
		return err;
	if (!*wanted)
		return 0;
	/* In the whole text, a namespace can neither be empty nor have every character. */
	space = strstr(wanted, NAMESPACE_KEY);
	err = store_setxattr(file, "ceph.file.layout", wanted,
			     space ? (size_t)(space - wanted) : strlen(wanted), 0);
	if (err)
		return err == -ENOTEMPTY ? 0 : err;
	if (!space)
		return store_removexattr(file, XATTR_NAMESPACE);
	space += strlen(NAMESPACE_KEY);
	return store_setxattr(file, XATTR_NAMESPACE, space, strlen(space), 0);
}
