// SPDX-License-Identifier: Apache-2.0
/* Changes of names. Each checks the view, and then appends one record with all of its effects. */
#include <linux/xattr.h>
#include <string.h>

#include "staged/acl.h"
#include "staged/admit.h"
#include "staged/append.h"
#include "staged/load.h"
#include "staged/numbering.h"
#include "staged/ops.h"
#include "staged/promise.h"

static void add_name(struct log_record *record, struct inode *dir, const char *name, uint64_t old,
		     uint64_t new)
{
	record_add(record, (struct item){ ITEM_NAME, inode_number(dir), .old = old, .new = new,
					  .name = name });
}

/* An entry of @dir has changed, and it has @subdirs more directories in it. */
static void add_dir_change(struct log_record *record, struct inode *dir, int subdirs,
			   struct timespec now)
{
	struct attr attr = dir->attr;

	attr.mtime = attr.ctime = now;
	/* CephFS's count may have lagged, and a directory with no link would pass for deleted. */
	if (subdirs > 0 || attr.nlink > 2)
		attr.nlink += subdirs;
	record_add_attr(record, &attr);
}

static void add_links(struct log_record *record, struct inode *inode, uint32_t nlink,
		      struct timespec now)
{
	struct attr attr = inode->attr;

	attr.nlink = nlink;
	attr.ctime = now;
	record_add_attr(record, &attr);
}

static int check_free(struct inode *dir, const char *name)
{
	autorelease struct inode *found = NULL;
	int err = load_name(dir, name, &found);

	if (err != -ENOENT)
		return err ?: -EEXIST;
	return dir->attr.nlink ? 0 : -ENOENT;
}

/* Whether the name still leads to @inode, after the lock was dropped. */
static bool leads_to(struct inode *dir, const char *name, struct inode *inode)
{
	struct dir_entry *entry = entry_find(dir, name);

	return entry && entry->inode == inode;
}

/* As a filesystem does with a directory's default ACL. The caller frees @access. */
static int inherit_acl(struct inode *dir, struct log_record *record, char **access)
{
	struct attr *attr = &record->items[0].attr;
	struct item item = { ITEM_SET_XATTR, attr->ino, .name = XATTR_NAME_POSIX_ACL_DEFAULT };
	struct xattr acl;

	if (S_ISLNK(attr->mode) || !xattrs_find(&dir->xattrs, item.name, &acl) ||
	    !acl_is_valid(acl.value, acl.size))
		return 0;
	attr->mode &= acl_get_mode(acl.value, acl.size) | ~ACCESSPERMS;
	item.value = acl.value;
	item.value_size = acl.size;
	if (S_ISDIR(attr->mode))
		record_add(record, item);
	if (!acl_is_extended(acl.size))
		return 0;
	*access = malloc(acl.size);
	if (!*access)
		return -ENOMEM;
	acl_set_mode(memcpy(*access, acl.value, acl.size), acl.size, attr->mode);
	item.name = XATTR_NAME_POSIX_ACL_ACCESS;
	item.value = *access;
	record_add(record, item);
	return 0;
}

static struct attr new_attr(struct inode *dir, const struct attr *wanted, struct timespec now)
{
	uint64_t number = promise_take_number() ?: dir->store->cell->next_number;
	struct attr attr = { .ino = LAYER_INO_STAGED | number,
			     .size = wanted->size,
			     .mode = wanted->mode,
			     .nlink = S_ISDIR(wanted->mode) ? 2 : 1,
			     .uid = wanted->uid,
			     .gid = wanted->gid };

	attr.atime = attr.mtime = attr.ctime = now;
	attr.btime = numbering_birth(dir->store, attr.ino, now);
	if (S_ISCHR(attr.mode) || S_ISBLK(attr.mode))
		attr.rdev = wanted->rdev;
	if (S_ISLNK(attr.mode))
		attr.mode |= ACCESSPERMS;
	if (dir->attr.mode & S_ISGID) {
		attr.gid = dir->attr.gid;
		attr.mode |= S_ISDIR(attr.mode) ? S_ISGID : 0;
	}
	return attr;
}

static int append_creation(struct inode *dir, const char *name, const struct attr *wanted,
			   const char *target, struct timespec now)
{
	struct attr attr = new_attr(dir, wanted, now);
	struct log_record record = { 0 };
	autofree char *acl = NULL;

	record_add(&record,
		   (struct item){ ITEM_NEW, attr.ino, .dir = inode_number(dir), .attr = attr,
				  .value = target, .value_size = attr.size });
	add_name(&record, dir, name, 0, attr.ino);
	add_dir_change(&record, dir, S_ISDIR(attr.mode), now);
	return inherit_acl(dir, &record, &acl) ?: append_change(dir->store, &record);
}

int staged_create(struct store_obj *parent, const char *name, const struct attr *attr,
		  const char *target, struct store_obj **out)
{
	autofree struct staged_obj *obj = malloc(sizeof(*obj));
	struct inode *dir = inode_of(parent);
	struct attr wanted = *attr;
	int err;

	if (!obj)
		return -ENOMEM;
	wanted.size = S_ISLNK(attr->mode) ? strlen(target) : 0;
	guard(&dir->store->lock);
	err = admit_inode(dir->store) ?: check_free(dir, name) ?: append_known(dir);
	err = err ?: append_creation(dir, name, &wanted, target, staged_now());
	if (!err)
		*out = staged_wrap(take(&obj), entry_find(dir, name)->inode);
	return err;
}

int staged_link(struct store_obj *obj, struct store_obj *parent, const char *name)
{
	struct inode *inode = inode_of(obj), *dir = inode_of(parent);
	struct log_record record = { 0 };
	struct timespec now;
	int err;

	if (S_ISDIR(inode->type))
		return -EPERM;
	guard(&dir->store->lock);
	err = admit_change(dir->store) ?: check_free(dir, name);
	err = err ?: append_known(inode) ?: append_known(dir);
	if (err)
		return err;
	now = staged_now();
	add_name(&record, dir, name, 0, inode_number(inode));
	add_links(&record, inode, inode->attr.nlink + 1, now);
	add_dir_change(&record, dir, 0, now);
	return append_change(dir->store, &record);
}

/* -EAGAIN: the name has changed while the lock was dropped. */
static int try_remove(struct inode *dir, const char *name, bool is_dir)
{
	autorelease struct inode *inode = NULL;
	struct log_record record = { 0 };
	int err = load_name(dir, name, &inode);
	struct timespec now;

	if (err)
		return err;
	if (is_dir != S_ISDIR(inode->type))
		return is_dir ? -ENOTDIR : -EISDIR;
	if (inode_is_root(inode))
		return -EBUSY;
	err = is_dir ? load_check_empty(inode) : 0;
	if (!err && !leads_to(dir, name, inode))
		return -EAGAIN;
	err = err ?: append_known(dir) ?: append_known(inode);
	if (err)
		return err;
	now = staged_now();
	add_name(&record, dir, name, inode_number(inode), 0);
	add_links(&record, inode, is_dir ? 0 : inode->attr.nlink - 1, now);
	add_dir_change(&record, dir, -is_dir, now);
	return append_change(dir->store, &record);
}

int staged_remove(struct store_obj *parent, const char *name, bool is_dir)
{
	struct inode *dir = inode_of(parent);
	int err;

	guard(&dir->store->lock);
	do
		err = admit_change(dir->store) ?: try_remove(dir, name, is_dir);
	while (err == -EAGAIN);
	return err;
}

struct move {
	struct inode *from_dir, *to_dir;
	const char *from, *to;
};

static int append_move(const struct move *move, struct inode *inode, struct inode *replaced)
{
	int subdirs = S_ISDIR(inode->type) && move->from_dir != move->to_dir;
	struct log_record record = { 0 };
	struct timespec now = staged_now();
	int err = append_known(move->from_dir) ?: append_known(move->to_dir);

	err = err ?: append_known(inode);
	if (!err && replaced)
		err = append_known(replaced);
	if (err)
		return err;
	add_name(&record, move->from_dir, move->from, inode_number(inode), 0);
	add_name(&record, move->to_dir, move->to, inode_number(replaced), inode_number(inode));
	add_links(&record, inode, inode->attr.nlink, now);
	if (replaced)
		add_links(&record, replaced, replaced->attr.nlink - 1, now);
	add_dir_change(&record, move->from_dir, -subdirs, now);
	if (move->to_dir != move->from_dir)
		add_dir_change(&record, move->to_dir, subdirs, now);
	return append_change(inode->store, &record);
}

/* As try_remove(). A union replaces no directory, and the kernel moves none into itself. */
static int try_rename(const struct move *move)
{
	autorelease struct inode *inode = NULL, *replaced = NULL;
	int err = load_name(move->from_dir, move->from, &inode);

	if (err)
		return err;
	err = load_name(move->to_dir, move->to, &replaced);
	if (err && err != -ENOENT)
		return err;
	if (!leads_to(move->from_dir, move->from, inode))
		return -EAGAIN;
	if (replaced == inode)
		return 0;
	if (inode_is_root(inode))
		return -EBUSY;
	if (replaced && (S_ISDIR(inode->type) || S_ISDIR(replaced->type)))
		return -EEXIST;
	return append_move(move, inode, replaced);
}

int staged_rename(struct store_obj *from_dir, const char *from, struct store_obj *to_dir,
		  const char *to, unsigned int flags)
{
	const struct move move = { inode_of(from_dir), inode_of(to_dir), from, to };
	struct staged *store = move.from_dir->store;
	int err;

	(void)flags;
	guard(&store->lock);
	do
		err = admit_change(store) ?: try_rename(&move);
	while (err == -EAGAIN);
	return err;
}
