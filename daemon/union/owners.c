// SPDX-License-Identifier: Apache-2.0
#include "union/owners.h"

#include <string.h>

#include "base/idxattr.h"
#include "union/attr.h"
#include "union/override.h"

#define OVERRIDE(owners) (&(struct override){ (owners)->fs, (owners)->override_xattr })

struct shown_caller {
	const struct idmap *ids;
	const struct tree_caller *caller;
};

static bool may_setgid(const struct caller *inner, gid_t stored)
{
	const struct shown_caller *shown = inner->context;
	const struct tree_caller *caller = shown->caller;
	gid_t gid = idmap_show(shown->ids, ID_GROUP, stored);

	return caller->gid == gid || caller->may_setgid(caller->context, gid);
}

/* For checks of its rights. It has no stored group, so that groups are compared as shown. */
#define CALLER(owners, outer)                                                    \
	(&(struct caller){ (outer)->uid, IDMAP_NONE, (outer)->umask, may_setgid, \
			   &(struct shown_caller){ (owners)->ids, (outer) } })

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

int owners_show_entry(const struct owners *owners, struct union_entry *entry)
{
	int err = entry->id ? owners_show(owners, entry->id, &entry->attr) : 0;

	if (err)
		union_forget(owners->fs, entry->id, 1);
	return err;
}

int owners_create(const struct owners *owners, const struct tree_caller *caller,
		  struct tree_name name, const struct union_object *object,
		  struct union_entry *entry)
{
	struct caller *maker = CALLER(owners, caller);
	int err;

	maker->uid = idmap_store(owners->ids, ID_USER, caller->uid);
	maker->gid = idmap_store(owners->ids, ID_GROUP, caller->gid);
	if (maker->uid == IDMAP_NONE || maker->gid == IDMAP_NONE)
		return -EOVERFLOW;
	if (owners->override_xattr)
		err = override_create(OVERRIDE(owners), maker, name.dir, name.name, object, entry);
	else
		err = union_create(owners->fs, maker, name.dir, name.name, object, entry);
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

/*
 * An empty request precedes a write that takes away privileges, and is also a chown() to -1 and -1.
 * A writer with CAP_FSETID keeps the bits, and sends one only after it has removed capabilities.
 * The kernel has not checked that the caller of chown() may change the mode.
 */
static int check_strip(const struct owners *owners, const struct tree_caller *caller, uint64_t id,
		       unsigned int *what)
{
	bool is_root = !caller->uid && caller->has_fsetid(caller->context);
	unsigned int change = *what;
	struct attr old, stripped = { 0 };
	int err;

	if (union_was_disarmed(owners->fs, id) && is_root)
		*what = 0;
	if (is_root || union_has_writer(owners->fs, id))
		return 0;
	err = union_getattr(owners->fs, id, &old);
	if (!err && owners->override_xattr)
		err = override_apply(OVERRIDE(owners), id, &old);
	if (err || caller->uid == idmap_show(owners->ids, ID_USER, old.uid))
		return err;
	union_complete_change(CALLER(owners, caller), &old, &stripped, &change);
	return stripped.mode == old.mode ? 0 : -EPERM;
}

int owners_setattr(const struct owners *owners, const struct tree_caller *caller, uint64_t id,
		   struct attr *attr, unsigned int what)
{
	int err = what == CHANGE_STRIP ? check_strip(owners, caller, id, &what) : 0;

	err = err ?: store_id(owners, ID_USER, &attr->uid, &what);
	err = err ?: store_id(owners, ID_GROUP, &attr->gid, &what);
	if (err)
		return err;
	if (owners->override_xattr)
		err = override_setattr(OVERRIDE(owners), CALLER(owners, caller), id, attr, what);
	else
		err = union_setattr(owners->fs, CALLER(owners, caller), id, attr, what);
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

ssize_t owners_listxattr(const struct owners *owners, const struct tree_caller *caller, uint64_t id,
			 char **names)
{
	ssize_t length = union_listxattr(owners->fs, CALLER(owners, caller), id, names), kept = 0;

	for (ssize_t at = 0, size; at < length; at += size) {
		size = (ssize_t)strlen(*names + at) + 1;
		if (is_hidden(owners, *names + at))
			continue;
		memmove(*names + kept, *names + at, size);
		kept += size;
	}
	return length < 0 ? length : kept;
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
	return union_setxattr(owners->fs, CALLER(owners, caller), id, name, value, size, flags);
}

int owners_removexattr(const struct owners *owners, uint64_t id, const char *name)
{
	return is_hidden(owners, name) ? -EOPNOTSUPP : union_removexattr(owners->fs, id, name);
}
