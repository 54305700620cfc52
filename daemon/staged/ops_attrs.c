// SPDX-License-Identifier: Apache-2.0
/* Attributes and xattrs. An access ACL and the mode change together, in one record. */
#include <linux/xattr.h>
#include <string.h>
#include <sys/xattr.h>

#include "staged/acl.h"
#include "staged/admit.h"
#include "staged/append.h"
#include "staged/ops.h"

static struct timespec time_or_now(struct timespec time, struct timespec now)
{
	return time.tv_nsec == UTIME_NOW ? now : time;
}

static struct attr changed_attr(struct attr attr, const struct attr *wanted, unsigned int what)
{
	attr.ctime = staged_now();
	if (what & CHANGE_MODE)
		attr.mode = (attr.mode & S_IFMT) | (wanted->mode & ALLPERMS);
	if (what & CHANGE_UID)
		attr.uid = wanted->uid;
	if (what & CHANGE_GID)
		attr.gid = wanted->gid;
	if (what & CHANGE_SIZE) {
		attr.size = wanted->size;
		attr.mtime = attr.ctime;
	}
	if (what & CHANGE_ATIME)
		attr.atime = time_or_now(wanted->atime, attr.ctime);
	if (what & CHANGE_MTIME)
		attr.mtime = time_or_now(wanted->mtime, attr.ctime);
	return attr;
}

static struct item xattr_item(struct inode *inode, enum item_kind kind, const char *name,
			      const void *value, size_t size)
{
	return (struct item){ kind, inode_number(inode), .name = name, .value = value,
			      .value_size = size };
}

int staged_change(struct store_obj *obj, const struct attr *wanted, unsigned int what)
{
	struct inode *inode = inode_of(obj);
	struct log_record record = { 0 };
	autofree char *new_acl = NULL;
	struct xattr acl;
	struct attr attr;
	int err;

	if ((what & CHANGE_SIZE) && !S_ISREG(inode->type))
		return S_ISDIR(inode->type) ? -EISDIR : -EINVAL;
	guard(&inode->store->lock);
	err = what & CHANGE_SIZE ? admit_data(inode, 0, wanted->size) : admit_change(inode->store);
	err = err ?: append_known(inode);
	if (err)
		return err;
	attr = changed_attr(inode->attr, wanted, what);
	record_add_attr(&record, &attr);
	if (attr.size < inode->attr.size)
		record_add(&record, (struct item){ ITEM_CUT, attr.ino, .offset = attr.size });
	if ((what & CHANGE_MODE) &&
	    xattrs_find(&inode->xattrs, XATTR_NAME_POSIX_ACL_ACCESS, &acl) &&
	    acl_is_valid(acl.value, acl.size)) {
		new_acl = malloc(acl.size);
		if (!new_acl)
			return -ENOMEM;
		acl_set_mode(memcpy(new_acl, acl.value, acl.size), acl.size, attr.mode);
		record_add(&record, xattr_item(inode, ITEM_SET_XATTR, XATTR_NAME_POSIX_ACL_ACCESS,
					       new_acl, acl.size));
	}
	return append_change(inode->store, &record);
}

int staged_inherit_layout(struct store_obj *file, struct store_obj *made_in,
			  struct store_obj *bound_for)
{
	struct inode *inode = inode_of(file), *dir;
	struct log_record record = { 0 };

	(void)made_in;
	/* A file with no name may be made in a directory that only a lower layer has. */
	if (bound_for->ops != file->ops)
		return 0;
	dir = inode_of(bound_for);
	record_add(&record,
		   (struct item){ ITEM_LAYOUT, inode_number(inode), .dir = inode_number(dir) });
	guard(&inode->store->lock);
	/* The directory may have been deleted by now. */
	if (!dir->attr.nlink)
		return 0;
	return append_known(dir) ?: append_known(inode) ?: append_change(inode->store, &record);
}

ssize_t staged_getxattr(struct store_obj *obj, const char *name, void *value, size_t size)
{
	struct inode *inode = inode_of(obj);
	struct xattr xattr;

	guard(&inode->store->lock);
	if (!xattrs_find(&inode->xattrs, name, &xattr))
		return -ENODATA;
	if (size && size < xattr.size)
		return -ERANGE;
	if (size)
		memcpy(value, xattr.value, xattr.size);
	return (ssize_t)xattr.size;
}

ssize_t staged_listxattr(struct store_obj *obj, char *names, size_t size)
{
	struct inode *inode = inode_of(obj);
	size_t total = 0;

	guard(&inode->store->lock);
	for (struct xattr xattr = { 0 }; xattrs_next(&inode->xattrs, &xattr);) {
		size_t length = strlen(xattr.name) + 1;

		if (size && total + length > size)
			return -ERANGE;
		if (size)
			memcpy(names + total, xattr.name, length);
		total += length;
	}
	return (ssize_t)total;
}

/* Turn the request to set a "system." xattr into what a filesystem makes of it. */
static int interpret_acl(struct inode *inode, struct item *item, struct attr *attr)
{
	bool is_access = !strcmp(item->name, XATTR_NAME_POSIX_ACL_ACCESS);

	if (S_ISLNK(inode->type) ||
	    (!is_access && strcmp(item->name, XATTR_NAME_POSIX_ACL_DEFAULT) != 0))
		return -EOPNOTSUPP;
	if (!acl_is_valid(item->value, item->value_size))
		return -EINVAL;
	if (!is_access)
		return S_ISDIR(inode->type) ? 0 : -EACCES;
	attr->mode = (attr->mode & ~ACCESSPERMS) | acl_get_mode(item->value, item->value_size);
	if (!acl_is_extended(item->value_size))
		*item = xattr_item(inode, ITEM_REMOVE_XATTR, item->name, NULL, 0);
	return 0;
}

/* @flags are those of setxattr(). */
static int append_xattr(struct inode *inode, struct item item, int flags)
{
	bool exists = xattrs_find(&inode->xattrs, item.name, NULL);
	struct log_record record = { 0 };
	struct attr attr = inode->attr;
	int err = 0;

	if (exists ? flags & XATTR_CREATE : flags & XATTR_REPLACE)
		return exists ? -EEXIST : -ENODATA;
	if (item.kind == ITEM_SET_XATTR &&
	    !strncmp(item.name, XATTR_SYSTEM_PREFIX, XATTR_SYSTEM_PREFIX_LEN))
		err = interpret_acl(inode, &item, &attr);
	attr.ctime = staged_now();
	record_add(&record, item);
	record_add_attr(&record, &attr);
	return err ?: append_known(inode) ?: append_change(inode->store, &record);
}

int staged_setxattr(struct store_obj *obj, const char *name, const void *value, size_t size,
		    int flags)
{
	struct inode *inode = inode_of(obj);

	if (!*name || strlen(name) > XATTR_NAME_MAX)
		return -ERANGE;
	guard(&inode->store->lock);
	return admit_xattr(inode, name, size) ?:
		       append_xattr(inode, xattr_item(inode, ITEM_SET_XATTR, name, value, size),
				    flags);
}

int staged_removexattr(struct store_obj *obj, const char *name)
{
	struct inode *inode = inode_of(obj);

	guard(&inode->store->lock);
	return admit_change(inode->store) ?:
		       append_xattr(inode, xattr_item(inode, ITEM_REMOVE_XATTR, name, NULL, 0),
				    XATTR_REPLACE);
}
