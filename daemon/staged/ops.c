// SPDX-License-Identifier: Apache-2.0
/* The table of operations, and those that only read names and attributes. */
#include "staged/ops.h"

#include <string.h>
#include <sys/param.h>

#include "staged/admit.h"
#include "staged/load.h"
#include "staged/ship.h"

struct store_obj *staged_wrap(struct staged_obj *obj, struct inode *inode)
{
	*obj = (struct staged_obj){ { &staged_ops, 1 }, inode_hold(inode) };
	return &obj->base;
}

static void staged_free_obj(struct store_obj *obj)
{
	struct staged *store = inode_of(obj)->store;

	guard(&store->lock);
	inode_release(inode_of(obj));
	view_trim(store);
	free(container_of(obj, struct staged_obj, base));
}

static int staged_walk(struct store_obj *dir, const char *path, struct store_obj **out)
{
	autofree struct staged_obj *obj = malloc(sizeof(*obj));

	if (!obj)
		return -ENOMEM;
	guard(&inode_of(dir)->store->lock);
	autorelease struct inode *at = inode_hold(inode_of(dir));

	while (*path) {
		size_t length = strcspn(path, "/");
		char name[NAME_MAX + 1];
		struct inode *next;
		int err;

		if (length > NAME_MAX)
			return -ENAMETOOLONG;
		*(char *)mempcpy(name, path, length) = 0;
		err = load_name(at, name, &next);
		if (err)
			return err;
		inode_release(at);
		at = next;
		path += length + (path[length] == '/');
	}
	*out = staged_wrap(take(&obj), at);
	return 0;
}

int staged_stat(struct store_obj *obj, struct attr *attr)
{
	struct inode *inode = inode_of(obj);

	guard(&inode->store->lock);
	*attr = inode->attr;
	return inode->store->broken;
}

static ssize_t staged_readlink(struct store_obj *obj, char *target, size_t size)
{
	const char *text = inode_of(obj)->target;

	if (!text)
		return -EINVAL;
	size = MIN(size, strlen(text));
	memcpy(target, text, size);
	return (ssize_t)size;
}

struct visitor {
	store_visit_t *visit;
	void *context;
};

static int visit_inode(void *context, const char *name, struct inode *inode)
{
	/* The listing holds the inode, and no reference to the object outlasts the visit. */
	struct staged_obj obj = { { &staged_ops, 1 }, inode };
	const struct visitor *visitor = context;
	struct attr attr;

	return staged_stat(&obj.base, &attr) ?:
		       visitor->visit(visitor->context, name, &obj.base, &attr);
}

static int staged_list(struct store_obj *dir, store_visit_t *visit, void *context)
{
	return load_list(inode_of(dir), visit_inode, &(struct visitor){ visit, context });
}

void staged_load_dir(struct store_obj *dir)
{
	guard(&inode_of(dir)->store->lock);
	if (S_ISDIR(inode_of(dir)->type))
		load_dir(inode_of(dir), UINT64_MAX);
}

int staged_sync(struct store_obj *obj)
{
	struct staged *store = inode_of(obj)->store;
	struct error error;

	guard(&store->lock);
	return ship_until(store, store->cell->end, &error) ?: store->broken;
}

static int staged_statfs(struct store_obj *dir, struct statvfs *st)
{
	return admit_statfs(inode_of(dir)->store, st);
}

static bool staged_same_layout(struct store_obj *first, struct store_obj *second)
{
	return inode_of(first) == inode_of(second);
}

const struct store_ops staged_ops = {
	.traits = { .is_slow = true,
		    .keeps_order = true,
		    .is_cephfs = true,
		    .replaces_links = true },
	.is_stacked = true,
	.free = staged_free_obj,
	.walk = staged_walk,
	.stat = staged_stat,
	.change = staged_change,
	.readlink = staged_readlink,
	.list = staged_list,
	.create = staged_create,
	.link = staged_link,
	.remove = staged_remove,
	.rename = staged_rename,
	.same_layout = staged_same_layout,
	.inherit_layout = staged_inherit_layout,
	.getxattr = staged_getxattr,
	.listxattr = staged_listxattr,
	.setxattr = staged_setxattr,
	.removexattr = staged_removexattr,
	.open = staged_open_file,
	.close = staged_close_file,
	.file_stat = staged_file_stat,
	.read = staged_read,
	.write = staged_write,
	.write_quietly = staged_write_quietly,
	.allocate = staged_allocate,
	.seek = staged_seek,
	.fsync = staged_fsync,
	.sync_dir = staged_sync,
	.sync_all = staged_sync,
	.statfs = staged_statfs,
};
