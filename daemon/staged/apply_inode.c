// SPDX-License-Identifier: Apache-2.0
/* The step that gives an inode in CephFS its data, xattrs and attributes. */
#include <bsd/sys/time.h>
#include <fcntl.h>
#include <linux/xattr.h>
#include <sys/param.h>

#include "staged/apply.h"
#include "staged/numbering.h"
#include "staged/stored.h"

#define COPY_BYTES (1U << 20)

/* Those of its attributes, apart from the size, in which @have differs from @wanted. */
static unsigned int differences(const struct attr *have, const struct attr *wanted)
{
	unsigned int what = 0;

	what |= have->uid != wanted->uid ? CHANGE_UID : 0;
	what |= have->gid != wanted->gid ? CHANGE_GID : 0;
	what |= have->mode != wanted->mode || (what && !S_ISLNK(have->mode)) ? CHANGE_MODE : 0;
	what |= timespeccmp(&have->atime, &wanted->atime, !=) ? CHANGE_ATIME : 0;
	what |= timespeccmp(&have->mtime, &wanted->mtime, !=) ? CHANGE_MTIME : 0;
	return what;
}

bool apply_needs_update(const struct delta *delta)
{
	return delta->is_new || delta->has_new_data || delta->has_new_entries ||
	       delta->set_xattrs.size || delta->removed_xattrs.size ||
	       delta->attr.size != delta->old_attr.size ||
	       differences(&delta->old_attr, &delta->attr);
}

static int copy_extent(struct staged *store, const struct extent *extent, struct store_file *file)
{
	uint64_t length = extent->end - extent->start;
	autofree char *buffer = malloc(MIN(length, COPY_BYTES));
	int err = buffer ? 0 : -ENOMEM;

	for (uint64_t done = 0; !err && done < length; done += COPY_BYTES) {
		size_t size = MIN(length - done, COPY_BYTES);

		if (store->is_closing)
			return -EINTR;
		spool_read(&store->records, extent->source + done, buffer, size);
		err = store_write_all(file, buffer, size, extent->start + done);
		store->progress += !err;
	}
	return err;
}

static int write_extents(const struct delta *delta, struct store_obj *obj)
{
	struct store_file *file = NULL;
	int err = 0;

	for (size_t i = 0; !err && i < delta->extents.count; i++) {
		const struct extent *extent = &delta->extents.items[i];

		if (extent->kind == EXTENT_BULK)
			continue;
		err = file ? 0 : store_open(obj, true, &file);
		if (!err && extent->kind == EXTENT_LOGGED)
			err = copy_extent(delta->inode->store, extent, file);
		else if (!err)
			err = store_allocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
					     extent->start, extent->end - extent->start);
	}
	return file ? store_close(file) ?: err : err;
}

/* Only a cut makes it shorter, since it may already have the bulk data of later batches. */
static int update_data(const struct delta *delta, struct store_obj *obj)
{
	struct attr have;
	int err = delta->cut == NO_CUT ? 0 : store_stat(obj, &have);

	if (!err && delta->cut != NO_CUT && have.size > delta->cut)
		err = store_change(obj, &(struct attr){ .size = delta->cut }, CHANGE_SIZE);
	err = err ?: write_extents(delta, obj) ?: store_stat(obj, &have);
	if (err || have.size >= delta->attr.size)
		return err;
	return store_change(obj, &delta->attr, CHANGE_SIZE);
}

static int remove_xattrs(struct store_obj *obj, const struct xattrs *xattrs)
{
	for (struct xattr xattr = { 0 }; xattrs_next(xattrs, &xattr);) {
		bool exists = store_getxattr(obj, xattr.name, NULL, 0) != -ENODATA;
		int err = exists ? store_removexattr(obj, xattr.name) : 0;

		if (err)
			return err;
	}
	return 0;
}

static int set_xattrs(struct store_obj *obj, const struct xattrs *xattrs)
{
	int err = 0;

	for (struct xattr xattr = { 0 }; !err && xattrs_next(xattrs, &xattr);)
		err = store_setxattr(obj, xattr.name, xattr.value, xattr.size, 0);
	return err;
}

/* Its directory in CephFS may have another default ACL than the one that it was made under. */
static int disinherit(const struct delta *delta, struct store_obj *obj, const char *name)
{
	if (xattrs_find(&delta->set_xattrs, name, NULL) || store_getxattr(obj, name, NULL, 0) <= 0)
		return 0;
	return store_removexattr(obj, name);
}

static int update_xattrs(const struct delta *delta, struct store_obj *obj, bool sets_btime)
{
	int err = remove_xattrs(obj, &delta->removed_xattrs);

	if (delta->is_new) {
		err = err ?: disinherit(delta, obj, XATTR_NAME_POSIX_ACL_ACCESS);
		err = err ?: disinherit(delta, obj, XATTR_NAME_POSIX_ACL_DEFAULT);
		err = err ?: numbering_store(delta->inode->store, obj, &delta->attr, sets_btime);
	}
	if (err)
		return err;
	err = set_xattrs(obj, &delta->set_xattrs);
	/* The MDS counts the old values too. */
	if (store_is_no_room(err))
		err = remove_xattrs(obj, &delta->set_xattrs) ?: set_xattrs(obj, &delta->set_xattrs);
	return err;
}

static int update_attr(const struct delta *delta, struct store_obj *obj, bool sets_btime)
{
	struct attr have;
	int err = store_stat(obj, &have);
	unsigned int what;

	if (err)
		return err;
	what = differences(&have, &delta->attr);
	what |= sets_btime ? CHANGE_BTIME : 0;
	/* Also if it seems right. Only an mtime that was set is proof against this client's death. */
	what |= delta->has_new_entries || S_ISREG(have.mode) ? CHANGE_MTIME : 0;
	return what ? store_change(obj, &delta->attr, what) : 0;
}

int apply_update(const struct task *task)
{
	const struct delta *delta = task->delta;
	bool sets_btime = delta->is_new && store_can_set_btime(delta->inode->store->upper->root);
	autoput struct store_obj *obj = NULL;
	int err;

	guard(&delta->inode->write_lock);
	err = stored_find(delta->inode, &obj);
	if (!err && S_ISREG(delta->inode->type))
		err = update_data(delta, obj);
	return err ?: update_xattrs(delta, obj, sets_btime) ?: update_attr(delta, obj, sets_btime);
}

/* With any change of a file, the MDS may hand this client the right to write to it. */
int apply_mtime(const struct task *task)
{
	const struct delta *delta = task->delta;
	autoput struct store_obj *obj = NULL;
	int err;

	guard(&delta->inode->write_lock);
	err = stored_find(delta->inode, &obj) ?: store_change(obj, &delta->attr, CHANGE_MTIME);
	/* An earlier attempt has taken the last name that the log knows. */
	return err == -ENOENT && delta->batch->was_tried ? 0 : err;
}
