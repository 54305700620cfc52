// SPDX-License-Identifier: Apache-2.0
#include "union/idmap/owners.h"

#include <string.h>

#include "host/idxattr.h"
#include "tree/change.h"
#include "union/attr.h"
#include "union/idmap/override.h"

#define OVERRIDE(owners) (&(struct override){ (owners)->fs, (owners)->override_xattr })

static void show_ids(const struct owners *owners, struct attr *attr)
{
	attr->uid = idmap_show(owners->ids, ID_USER, attr->uid);
	attr->gid = idmap_show(owners->ids, ID_GROUP, attr->gid);
}

int owners_show(const struct owners *owners, uint64_t id, struct attr *attr)
{
	int err = owners->override_xattr ? override_apply(OVERRIDE(owners), id, attr) : 0;

	show_ids(owners, attr);
	return err;
}

int owners_show_entry(const struct owners *owners, struct tree_entry *entry)
{
	int err = entry->id ? owners_show(owners, entry->id, &entry->attr) : 0;

	if (err)
		union_forget(owners->fs, entry->id, 1);
	return err;
}

int owners_create(const struct owners *owners, const struct tree_caller *caller,
		  struct tree_name name, const struct tree_object *object, struct tree_entry *entry)
{
	const struct caller maker = { .uid = idmap_store(owners->ids, ID_USER, caller->uid),
				      .gid = idmap_store(owners->ids, ID_GROUP, caller->gid),
				      .umask = caller->umask };
	int err;

	if (maker.uid == IDMAP_NONE || maker.gid == IDMAP_NONE)
		return -EOVERFLOW;
	if (owners->override_xattr)
		err = override_create(OVERRIDE(owners), &maker, name.dir, name.name, object, entry);
	else
		err = union_create(owners->fs, &maker, name.dir, name.name, object, entry);
	if (!err)
		show_ids(owners, &entry->attr);
	return err;
}

/* Giving an object the owner that everything shows must not lose the one that it has. */
static int store_id(const struct owners *owners, enum id_kind kind, uint32_t *id,
		    unsigned int *what)
{
	unsigned int change = kind == ID_USER ? CHANGE_UID : CHANGE_GID;

	if (idmap_squashes_to(owners->ids, kind, *id))
		*what &= ~change;
	if (!(*what & change))
		return 0;
	*id = idmap_store(owners->ids, kind, *id);
	return *id == IDMAP_NONE ? -EOVERFLOW : 0;
}

static int strip_setid(const struct owners *owners, const struct tree_caller *caller, uint64_t id,
		       struct attr *attr, unsigned int *what)
{
	struct attr old;
	int err;

	if (!change_may_strip(attr, *what))
		return 0;
	err = union_getattr(owners->fs, id, &old) ?: owners_show(owners, id, &old);
	return err   ?:
		       change_strip_setid(caller, union_has_writer(owners->fs, id), &old, attr,
					  what);
}

int owners_setattr(const struct owners *owners, const struct tree_caller *caller, uint64_t id,
		   struct attr *attr, unsigned int what)
{
	int err = strip_setid(owners, caller, id, attr, &what);

	err = err ?: store_id(owners, ID_USER, &attr->uid, &what);
	err = err ?: store_id(owners, ID_GROUP, &attr->gid, &what);
	if (err)
		return err;
	if (owners->override_xattr)
		err = override_setattr(OVERRIDE(owners), id, attr, what);
	else
		err = union_setattr(owners->fs, id, attr, what);
	if (!err)
		show_ids(owners, attr);
	return err;
}

static bool is_hidden(const struct owners *owners, const char *name)
{
	return owners->override_xattr && override_hides(OVERRIDE(owners), name);
}

ssize_t owners_getxattr(const struct owners *owners, uint64_t id, const char *name, char **value)
{
	autofree char *stored = NULL;
	ssize_t size;

	*value = NULL;
	if (is_hidden(owners, name))
		return -ENODATA;
	if (!owners->ids || !idxattr_has_ids(name))
		return union_getxattr(owners->fs, id, name, value);
	size = union_getxattr(owners->fs, id, name, &stored);
	if (size <= 0)
		return size;
	return idxattr_translate(owners->ids, ID_SHOWN, name, stored, size, value);
}

ssize_t owners_listxattr(const struct owners *owners, uint64_t id, char **names)
{
	ssize_t length = union_listxattr(owners->fs, id, names), kept = 0;

	for (ssize_t at = 0, size; at < length; at += size) {
		size = (ssize_t)strlen(*names + at) + 1;
		if (is_hidden(owners, *names + at))
			continue;
		memmove(*names + kept, *names + at, size);
		kept += size;
	}
	return length < 0 ? length : kept;
}

/* Unless the ACL has taken effect in spite of its error. */
static void restore_setgid(struct unionfs *fs, uint64_t id, struct attr *old)
{
	struct attr now;

	if (!union_getattr(fs, id, &now) && (now.mode | S_ISGID) == old->mode)
		union_setattr(fs, id, old, CHANGE_MODE);
}

/* The bit goes first, or a crash could leave it on a file that the ACL has made executable. */
static int set_acl_without_setgid(struct unionfs *fs, uint64_t id, const void *acl, size_t size)
{
	struct attr old, stripped;
	int err = union_getattr(fs, id, &old);

	if (err || !(old.mode & S_ISGID))
		return err ?: union_setxattr(fs, id, XATTR_ACCESS_ACL, acl, size, 0);
	stripped = (struct attr){ .mode = old.mode & ~S_ISGID };
	err = union_setattr(fs, id, &stripped, CHANGE_MODE);
	if (err)
		return err;
	err = union_setxattr(fs, id, XATTR_ACCESS_ACL, acl, size, 0);
	if (err)
		restore_setgid(fs, id, &old);
	return err;
}

int owners_setxattr(const struct owners *owners, const struct tree_caller *caller, uint64_t id,
		    const char *name, const void *value, size_t size, int flags)
{
	autofree char *stored = NULL;

	if (is_hidden(owners, name))
		return -EOPNOTSUPP;
	if (owners->ids && idxattr_has_ids(name)) {
		ssize_t length =
			idxattr_translate(owners->ids, ID_STORED, name, value, size, &stored);

		if (length < 0)
			return (int)length;
		value = stored;
		size = length;
	}
	if (caller->kills_setid && !strcmp(name, XATTR_ACCESS_ACL))
		return set_acl_without_setgid(owners->fs, id, value, size);
	return union_setxattr(owners->fs, id, name, value, size, flags);
}

int owners_removexattr(const struct owners *owners, uint64_t id, const char *name)
{
	return is_hidden(owners, name) ? -EOPNOTSUPP : union_removexattr(owners->fs, id, name);
}
