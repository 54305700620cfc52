// SPDX-License-Identifier: Apache-2.0
#include "volume/attr.h"

#include <linux/xattr.h>
#include <string.h>

#include "tree/change.h"
#include "volume/file/pages.h"
#include "volume/names/hidden.h"
#include "volume/publish.h"
#include "volume/recover/mtime.h"
#include "volume/recover/redo.h"

int volume_getattr(struct tree *tree, uint64_t id, struct attr *attr)
{
	autovref struct vref ref = { 0 };
	int err = vref_get(volume_of(tree), id, &ref) ?: vref_stat(&ref, attr);

	if (err)
		return err;
	pages_check(ref.node, attr);
	vpublish_node(&ref, false);
	return 0;
}

/* Under vnode.lock. The client would buffer the change, and lose it with the daemon. */
static int change(const struct vref *ref, const struct attr *attr, unsigned int what)
{
	int err = vredo_before_setattr(ref);

	return err ?: store_change(ref->obj, attr, what) ?: store_barrier(ref->obj);
}

int attr_drop_privileges(const struct vref *ref, const struct tree_caller *caller)
{
	struct vnode *node = ref->node;
	struct attr attr;
	int err = 0;

	if (!node->lacks_capability && store_getxattr(ref->obj, XATTR_NAME_CAPS, NULL, 0) >= 0)
		err = store_removexattr(ref->obj, XATTR_NAME_CAPS);
	node->lacks_capability = !err;
	if (err || !(node->mode & (S_ISUID | S_ISGID)) || !caller->kills_setid)
		return err;
	err = vref_stat(ref, &attr);
	if (err)
		return err;
	attr.mode = change_strip_mode(caller, &attr, attr.mode);
	return attr.mode == node->mode ? 0 : change(ref, &attr, CHANGE_MODE);
}

int volume_setattr(struct tree *tree, const struct tree_caller *caller, struct tree_file file,
		   struct attr *attr, unsigned int what)
{
	autovhandle struct vhandle *handle = vhandle_get(volume_of(tree), file.handle);
	autovref struct vref ref = { 0 };
	struct attr old;
	int err = vref_get(volume_of(tree), file.id, &ref) ?: vref_stat(&ref, &old);

	if (err)
		return err;
	if (handle && handle->cell->is_broken)
		return -EIO;
	err = change_strip_setid(caller, ref.node->opens, &old, attr, &what);
	if (err)
		return err;
	what = change_add_times(&old, attr, what);
	guard_change(ref.node);
	/* The mode is part of an ACL, and a new owner or size removes a capability. */
	if (what & ~CHANGE_TIMES)
		vpublish_drop_xattrs(ref.node);
	guard(&ref.node->lock);
	err = change(&ref, attr, what) ?: vref_stat(&ref, attr);
	if (err)
		return err;
	pages_mark_stale(ref.node, attr);
	if (what & CHANGE_MTIME) {
		ref.node->cell->touched_at = volume_now();
		vmtime_keep(ref.node, attr);
	}
	return 0;
}

int volume_readlink(struct tree *tree, uint64_t id, char target[PATH_MAX])
{
	autovref struct vref ref = { 0 };

	return vref_get(volume_of(tree), id, &ref) ?: store_read_target(ref.obj, target);
}

ssize_t volume_getxattr(struct tree *tree, uint64_t id, const char *name, char **value)
{
	autovref struct vref ref = { 0 };
	char stored[XATTR_NAME_MAX + 1];
	ssize_t size;

	*value = NULL;
	if (hidden_encode_xattr(name, stored))
		return -ENODATA;
	size = vref_get(volume_of(tree), id, &ref) ?: store_load_xattr(ref.obj, stored, value);
	if (size >= 0)
		vpublish_xattr(&ref, name, stored);
	return size == -EOPNOTSUPP ? -ENODATA : size;
}

ssize_t volume_listxattr(struct tree *tree, uint64_t id, char **names)
{
	autovref struct vref ref = { 0 };
	ssize_t length;

	*names = NULL;
	length = vref_get(volume_of(tree), id, &ref) ?: store_load_xattr_names(ref.obj, names);
	return tree_decode_xattr_names(*names, length, hidden_decode_xattr);
}

/* Setgid goes first, or a crash could leave it on a file that the ACL has made executable. */
static int set_acl(const struct vref *ref, const struct tree_caller *caller, const void *acl,
		   size_t size)
{
	struct attr old, now;
	int err = vref_stat(ref, &old);
	bool strips = !err && caller->kills_setid && (old.mode & S_ISGID);

	if (strips)
		err = change(ref, &(struct attr){ .mode = old.mode & ~S_ISGID }, CHANGE_MODE);
	if (err)
		return err;
	err = store_setxattr(ref->obj, XATTR_ACCESS_ACL, acl, size, 0);
	if (!err)
		return vref_stat(ref, &now) ?: store_barrier(ref->obj);
	if (strips && !vref_stat(ref, &now) && (now.mode | S_ISGID) == old.mode)
		change(ref, &old, CHANGE_MODE);
	return err;
}

/* With no @caller, it removes the xattr. */
int volume_setxattr(struct tree *tree, const struct tree_caller *caller, uint64_t id,
		    const char *name, const void *value, size_t size, int flags)
{
	autovref struct vref ref = { 0 };
	char stored[XATTR_NAME_MAX + 1];
	int err = hidden_encode_xattr(name, stored) ?: vref_get(volume_of(tree), id, &ref);

	if (err)
		return err;
	guard_change(ref.node);
	vpublish_drop_xattrs(ref.node);
	vredo_before_change(ref.node);
	guard(&ref.node->lock);
	if (!caller)
		return tree_removexattr_result(name, store_removexattr(ref.obj, stored));
	ref.node->lacks_capability = false;
	if (!strcmp(name, XATTR_ACCESS_ACL))
		return set_acl(&ref, caller, value, size);
	return store_setxattr(ref.obj, stored, value, size, flags);
}

int volume_removexattr(struct tree *tree, uint64_t id, const char *name)
{
	return volume_setxattr(tree, NULL, id, name, NULL, 0, 0);
}
