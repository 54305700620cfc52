// SPDX-License-Identifier: Apache-2.0
#include "union/idmap/tree.h"

#include <fcntl.h>
#include <string.h>

#include "host/idxattr.h"
#include "tree/change.h"
#include "union/idmap/override.h"
#include "union/posted.h"

#define OVERRIDE(fs) (&(struct override){ fs, (fs)->override_xattr })

static void show_ids(struct unionfs *fs, struct attr *attr)
{
	attr->uid = idmap_show(fs->ids, ID_USER, attr->uid);
	attr->gid = idmap_show(fs->ids, ID_GROUP, attr->gid);
}

/* Turn the attributes that the union has given for @id into those to show. */
static int show(struct unionfs *fs, uint64_t id, struct attr *attr)
{
	int err = fs->override_xattr ? override_apply(OVERRIDE(fs), id, attr) : 0;

	show_ids(fs, attr);
	return err;
}

/* The same for an entry, which is forgotten if that fails. */
static int show_entry(struct unionfs *fs, struct tree_entry *entry)
{
	int err = entry->id ? show(fs, entry->id, &entry->attr) : 0;

	if (err)
		union_forget(&fs->tree, entry->id, 1);
	return err;
}

/* As staged_pace(), before a change of the node @id. */
static int begin_change(struct unionfs *fs, uint64_t id, bool may_free)
{
	posted_drop_ctime(fs, id);
	return staged_pace(fs->staged, may_free);
}

/* After a change that often fails, and then leaves the ctime. A repeat finds its work done. */
static int end_change(struct unionfs *fs, uint64_t id, int err)
{
	if (!err || err == -ENOENT)
		posted_drop_ctime(fs, id);
	return err;
}

static int tree_free(struct tree *tree)
{
	return union_free(union_of(tree));
}

static int tree_lookup(struct tree *tree, struct tree_name name, struct tree_entry *entry)
{
	return union_lookup(union_of(tree), name, entry) ?: show_entry(union_of(tree), entry);
}

static int tree_link(struct tree *tree, uint64_t id, struct tree_name name,
		     struct tree_entry *entry)
{
	struct unionfs *fs = union_of(tree);
	int err = begin_change(fs, name.dir, false);

	posted_drop_ctime(fs, id);
	return err ?: union_link(fs, id, name, entry) ?: show_entry(fs, entry);
}

static int tree_getattr(struct tree *tree, uint64_t id, struct attr *attr)
{
	return union_getattr(union_of(tree), id, attr) ?: show(union_of(tree), id, attr);
}

struct visitor {
	struct unionfs *fs;
	tree_visit_t *visit;
	void *context;
};

static bool show_dirent(void *context, const struct tree_dirent *stored)
{
	const struct visitor *visitor = context;
	struct tree_dirent dirent = *stored;
	struct tree_entry entry;

	if (visitor->fs->override_xattr) {
		/* Only its xattr tells whether a file stands for something else. */
		dirent.type = S_ISREG(dirent.type) ? 0 : dirent.type;
		dirent.entry = NULL;
	} else if (dirent.entry) {
		entry = *dirent.entry;
		show_ids(visitor->fs, &entry.attr);
		dirent.entry = &entry;
	}
	return visitor->visit(visitor->context, &dirent);
}

static int tree_list(struct tree *tree, uint64_t dir, uint64_t offset, tree_visit_t *visit,
		     void *context)
{
	struct visitor visitor = { union_of(tree), visit, context };

	return union_list(visitor.fs, dir, offset, show_dirent, &visitor);
}

static int tree_create(struct tree *tree, const struct tree_caller *caller, struct tree_name name,
		       const struct tree_object *object, struct tree_entry *entry)
{
	struct unionfs *fs = union_of(tree);
	const struct tree_caller maker = { .uid = idmap_store(fs->ids, ID_USER, caller->uid),
					   .gid = idmap_store(fs->ids, ID_GROUP, caller->gid),
					   .umask = caller->umask };
	int err;

	if (maker.uid == IDMAP_NONE || maker.gid == IDMAP_NONE)
		return -EOVERFLOW;
	err = begin_change(fs, name.name ? name.dir : 0, false);
	if (err)
		return err;
	if (fs->override_xattr)
		err = override_create(OVERRIDE(fs), &maker, name, object, entry);
	else
		err = union_create(fs, &maker, name, object, entry);
	if (!err)
		show_ids(fs, &entry->attr);
	return err;
}

/* Giving an object the owner that everything shows must not lose the one that it has. */
static int store_id(struct unionfs *fs, enum id_kind kind, uint32_t *id, unsigned int *what)
{
	unsigned int change = kind == ID_USER ? CHANGE_UID : CHANGE_GID;

	if (idmap_squashes_to(fs->ids, kind, *id))
		*what &= ~change;
	if (!(*what & change))
		return 0;
	*id = idmap_store(fs->ids, kind, *id);
	return *id == IDMAP_NONE ? -EOVERFLOW : 0;
}

static int strip_setid(struct unionfs *fs, const struct tree_caller *caller, uint64_t id,
		       struct attr *attr, unsigned int *what)
{
	autoput_node struct node *node = NULL;
	struct attr old;
	int err;

	if (!change_may_strip(attr, *what))
		return 0;
	err = tree_getattr(&fs->tree, id, &old);
	if (err)
		return err;
	node = node_find(fs, id);
	return change_strip_setid(caller, node && node->cell->writers, &old, attr, what);
}

static int tree_setattr(struct tree *tree, const struct tree_caller *caller, struct tree_file file,
			struct attr *attr, unsigned int what)
{
	struct unionfs *fs = union_of(tree);
	int err = begin_change(fs, file.id, what & CHANGE_SIZE);

	err = err ?: strip_setid(fs, caller, file.id, attr, &what);
	err = err ?: store_id(fs, ID_USER, &attr->uid, &what);
	err = err ?: store_id(fs, ID_GROUP, &attr->gid, &what);
	if (err)
		return err;
	if (fs->override_xattr)
		err = override_setattr(OVERRIDE(fs), file.id, attr, what);
	else
		err = union_setattr(fs, file.id, attr, what);
	if (!err)
		show_ids(fs, attr);
	return err;
}

static bool is_hidden(struct unionfs *fs, const char *name)
{
	return fs->override_xattr && override_hides(OVERRIDE(fs), name);
}

static ssize_t tree_getxattr(struct tree *tree, uint64_t id, const char *name, char **value)
{
	struct unionfs *fs = union_of(tree);
	autofree char *stored = NULL;
	ssize_t size;

	*value = NULL;
	if (is_hidden(fs, name))
		return -ENODATA;
	if (!fs->ids || !idxattr_has_ids(name))
		return union_getxattr(fs, id, name, value);
	size = union_getxattr(fs, id, name, &stored);
	if (size <= 0)
		return size;
	return idxattr_translate(fs->ids, ID_SHOWN, name, stored, size, value);
}

static ssize_t tree_listxattr(struct tree *tree, uint64_t id, char **names)
{
	struct unionfs *fs = union_of(tree);
	ssize_t length = union_listxattr(fs, id, names), kept = 0;

	for (ssize_t at = 0, size; at < length; at += size) {
		size = (ssize_t)strlen(*names + at) + 1;
		if (is_hidden(fs, *names + at))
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

	if (err)
		return err;
	if (!(old.mode & S_ISGID))
		return union_setxattr(fs, id, XATTR_ACCESS_ACL, acl, size, 0);
	stripped = (struct attr){ .mode = old.mode & ~S_ISGID };
	err = union_setattr(fs, id, &stripped, CHANGE_MODE);
	if (err)
		return err;
	err = union_setxattr(fs, id, XATTR_ACCESS_ACL, acl, size, 0);
	if (err)
		restore_setgid(fs, id, &old);
	return err;
}

static int tree_setxattr(struct tree *tree, const struct tree_caller *caller, uint64_t id,
			 const char *name, const void *value, size_t size, int flags)
{
	struct unionfs *fs = union_of(tree);
	autofree char *stored = NULL;
	int err = is_hidden(fs, name) ? -EOPNOTSUPP : begin_change(fs, id, false);

	if (err)
		return err;
	if (fs->ids && idxattr_has_ids(name)) {
		ssize_t length = idxattr_translate(fs->ids, ID_STORED, name, value, size, &stored);

		if (length < 0)
			return (int)length;
		value = stored;
		size = length;
	}
	if (caller->kills_setid && !strcmp(name, XATTR_ACCESS_ACL))
		return set_acl_without_setgid(fs, id, value, size);
	return union_setxattr(fs, id, name, value, size, flags);
}

static int tree_removexattr(struct tree *tree, uint64_t id, const char *name)
{
	struct unionfs *fs = union_of(tree);

	if (is_hidden(fs, name))
		return -EOPNOTSUPP;
	return staged_pace(fs->staged, false) ?:
						end_change(fs, id, union_removexattr(fs, id, name));
}

static int tree_remove(struct tree *tree, struct tree_name name, bool is_dir)
{
	struct unionfs *fs = union_of(tree);

	return staged_pace(fs->staged, true) ?:
		       end_change(fs, name.dir, union_remove(tree, name, is_dir));
}

static int tree_rename(struct tree *tree, struct tree_name from, struct tree_name to,
		       unsigned int flags, uint64_t rehomed[2])
{
	struct unionfs *fs = union_of(tree);
	int err = staged_pace(fs->staged, false) ?: union_rename(tree, from, to, flags, rehomed);

	return end_change(fs, to.dir, end_change(fs, from.dir, err));
}

static int tree_open(struct tree *tree, uint64_t id, int flags, struct tree_opened *opened)
{
	bool may_change = flags & (O_WRONLY | O_RDWR | O_TRUNC);
	int err = may_change ? staged_pace(union_of(tree)->staged, true) : 0;

	return err ?: union_open(tree, id, flags, opened);
}

static ssize_t tree_write(struct tree *tree, const struct tree_caller *caller,
			  struct tree_file file, const struct tree_write *write)
{
	int err = begin_change(union_of(tree), file.id, false);

	return err ? err : union_write(tree, caller, file, write);
}

static int tree_allocate(struct tree *tree, struct tree_file file, int mode, uint64_t offset,
			 uint64_t length)
{
	int err = begin_change(union_of(tree), file.id, false);

	return err ?: union_allocate(tree, file, mode, offset, length);
}

static const struct tree_ops union_ops = {
	.retire = union_retire,
	.free = tree_free,
	.sync = union_sync,
	.syncfs = union_syncfs,
	.checkpoint = union_checkpoint,
	.statfs = union_statfs,
	.lookup = tree_lookup,
	.forget = union_forget,
	.forgets_at_once = union_forgets_at_once,
	.list = tree_list,
	.create = tree_create,
	.link = tree_link,
	.remove = tree_remove,
	.rename = tree_rename,
	.getattr = tree_getattr,
	.changes_unseen = union_changes_unseen,
	.setattr = tree_setattr,
	.readlink = union_readlink,
	.getxattr = tree_getxattr,
	.listxattr = tree_listxattr,
	.setxattr = tree_setxattr,
	.removexattr = tree_removexattr,
	.open = tree_open,
	.flush = union_flush,
	.close = union_close,
	.closes_at_once = union_closes_at_once,
	.map = union_map,
	.read = union_read,
	.write = tree_write,
	.allocate = tree_allocate,
	.seek = union_seek,
	.fsync = union_fsync,
};

struct tree *union_tree(struct unionfs *fs, const struct idmap *ids, const char *override_xattr)
{
	fs->ids = ids;
	fs->override_xattr = override_xattr;
	fs->tree = (struct tree){ .ops = &union_ops,
				  .post_ops = fs->upper.root ? &union_post_ops : NULL,
				  .name_timeout = TREE_FOREVER,
				  .attr_timeout = TREE_FOREVER,
				  .is_read_only = !fs->upper.root,
				  .keeps_atimes = true,
				  .strips_setid = true,
				  .lists_entries = !override_xattr };
	return &fs->tree;
}
