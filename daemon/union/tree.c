// SPDX-License-Identifier: Apache-2.0
#include "union/tree.h"

#include <fcntl.h>

#include "union/write_error.h"

/* A writer's handle has its kind in these low bits, and its number above them. */
#define KIND_BITS 8

struct union_tree {
	struct tree tree;
	struct owners owners;
};

static const struct owners *owners_of(struct tree *tree)
{
	return &container_of(tree, struct union_tree, tree)->owners;
}

static struct unionfs *fs_of(struct tree *tree)
{
	return owners_of(tree)->fs;
}

static int give_entry(int err, const struct tree_entry *found, struct tree_entry *entry)
{
	if (!err)
		*entry = (struct tree_entry){ found->id, found->attr };
	return err;
}

static void tree_retire(struct tree *tree)
{
	union_retire(fs_of(tree));
}

static int tree_free(struct tree *tree)
{
	autofree struct union_tree *whole = container_of(tree, struct union_tree, tree);

	return union_free(whole->owners.fs);
}

static int tree_sync(struct tree *tree)
{
	return union_sync(fs_of(tree));
}

static int tree_checkpoint(struct tree *tree)
{
	return union_checkpoint(fs_of(tree));
}

static int tree_statfs(struct tree *tree, struct statvfs *st)
{
	return union_statfs(fs_of(tree), st);
}

static int tree_lookup(struct tree *tree, struct tree_name name, struct tree_entry *entry)
{
	struct tree_entry found;
	int err = union_lookup(fs_of(tree), name.dir, name.name, &found);

	return give_entry(err ?: owners_show_entry(owners_of(tree), &found), &found, entry);
}

static void tree_forget(struct tree *tree, uint64_t id, uint64_t lookups)
{
	union_forget(fs_of(tree), id, lookups);
}

struct visitor {
	const struct owners *owners;
	tree_visit_t *visit;
	void *context;
};

static bool pass_on(void *context, const struct union_dirent *dirent)
{
	struct tree_dirent outer = { dirent->name, dirent->ino, dirent->type, dirent->next, NULL };
	const struct visitor *visitor = context;
	struct tree_entry entry;

	if (visitor->owners->override_xattr) {
		/* Only its xattr tells whether a file stands for something else. */
		outer.type = S_ISREG(outer.type) ? 0 : outer.type;
	} else if (dirent->untouched) {
		entry = (struct tree_entry){ dirent->untouched->id, dirent->untouched->attr };
		owners_show(visitor->owners, entry.id, &entry.attr);
		outer.entry = &entry;
	}
	return visitor->visit(visitor->context, &outer);
}

static int tree_list(struct tree *tree, uint64_t dir, uint64_t offset, tree_visit_t *visit,
		     void *context)
{
	struct visitor visitor = { owners_of(tree), visit, context };

	return union_list(fs_of(tree), dir, offset, pass_on, &visitor);
}

static int tree_create(struct tree *tree, const struct tree_caller *caller, struct tree_name name,
		       const struct tree_object *object, struct tree_entry *entry)
{
	struct tree_entry made;

	return give_entry(owners_create(owners_of(tree), caller, name, object, &made), &made,
			  entry);
}

static int tree_link(struct tree *tree, uint64_t id, struct tree_name name,
		     struct tree_entry *entry)
{
	struct tree_entry made;
	int err = union_link(fs_of(tree), id, name.dir, name.name, &made);

	return give_entry(err ?: owners_show_entry(owners_of(tree), &made), &made, entry);
}

static int tree_remove(struct tree *tree, struct tree_name name, bool is_dir)
{
	(void)is_dir;
	return union_remove(fs_of(tree), name.dir, name.name);
}

static int tree_rename(struct tree *tree, struct tree_name from, struct tree_name to,
		       unsigned int flags, uint64_t rehomed[2])
{
	return union_rename(fs_of(tree), (struct tree_name){ from.dir, from.name },
			    (struct tree_name){ to.dir, to.name }, flags, rehomed);
}

static int tree_getattr(struct tree *tree, uint64_t id, struct attr *attr)
{
	return union_getattr(fs_of(tree), id, attr) ?: owners_show(owners_of(tree), id, attr);
}

static bool tree_changes_unseen(struct tree *tree, uint64_t id)
{
	return union_changes_unseen(fs_of(tree), id);
}

static int tree_setattr(struct tree *tree, const struct tree_caller *caller, struct tree_file file,
			struct attr *attr, unsigned int what)
{
	return owners_setattr(owners_of(tree), caller, file.id, attr, what);
}

static int tree_readlink(struct tree *tree, uint64_t id, char target[PATH_MAX])
{
	return union_readlink(fs_of(tree), id, target);
}

static ssize_t tree_getxattr(struct tree *tree, uint64_t id, const char *name, char **value)
{
	return owners_getxattr(owners_of(tree), id, name, value);
}

static ssize_t tree_listxattr(struct tree *tree, uint64_t id, char **names)
{
	return owners_listxattr(owners_of(tree), id, names);
}

static int tree_setxattr(struct tree *tree, const struct tree_caller *caller, uint64_t id,
			 const char *name, const void *value, size_t size, int flags)
{
	return owners_setxattr(owners_of(tree), caller, id, name, value, size, flags);
}

static int tree_removexattr(struct tree *tree, uint64_t id, const char *name)
{
	return owners_removexattr(owners_of(tree), id, name);
}

static uint64_t writer_handle(struct tree *tree, uint64_t id, uint64_t kind)
{
	return write_error_number_writer(fs_of(tree), id) << KIND_BITS | kind;
}

/* 0 for a reader. */
static uint64_t writer_of(uint64_t handle)
{
	return fusebpf_is_share_handle(handle) ? 0 : handle >> KIND_BITS;
}

static uint64_t kind_of(uint64_t handle)
{
	return handle & ~(writer_of(handle) << KIND_BITS);
}

static int tree_open(struct tree *tree, uint64_t id, int flags, struct tree_opened *opened)
{
	struct union_reader reader;
	bool writes = (flags & O_ACCMODE) != O_RDONLY;
	int err = union_open_through(fs_of(tree), id, flags);

	if (err < 0)
		return err;
	if (err) {
		*opened = (struct tree_opened){ .handle = UNION_THROUGH, .backing_id = err };
		if (writes)
			opened->handle = writer_handle(tree, id, UNION_THROUGH_WRITER);
		return 0;
	}
	if (writes) {
		err = union_open_writer(fs_of(tree), id);
		if (!err)
			*opened = (struct tree_opened){ writer_handle(tree, id, UNION_WRITER),
							.keeps_pages = true, .needs_flush = true };
		return err;
	}
	err = union_open_reader(fs_of(tree), id, &reader);
	if (!err)
		*opened = (struct tree_opened){ .handle = reader.handle,
						.backing_id = reader.backing_id,
						.direct = reader.direct,
						.keeps_pages = !reader.backing_id };
	return err;
}

static int tree_flush(struct tree *tree, struct tree_file file, uint64_t owner)
{
	(void)owner;
	return kind_of(file.handle) == UNION_WRITER ? union_flush(fs_of(tree), file.id) : 0;
}

static bool is_through(uint64_t handle)
{
	return handle == UNION_THROUGH || kind_of(handle) == UNION_THROUGH_WRITER;
}

static void tree_close(struct tree *tree, struct tree_file file, uint64_t flock_owner)
{
	(void)flock_owner;
	if (kind_of(file.handle) == UNION_WRITER)
		union_close_writer(fs_of(tree), file.id);
	else if (is_through(file.handle))
		union_close_through(fs_of(tree), file.id, kind_of(file.handle));
	else
		union_close_reader(fs_of(tree), file.id, file.handle);
}

static bool tree_closes_at_once(uint64_t handle)
{
	return !handle || is_through(handle);
}

static ssize_t tree_read(struct tree *tree, struct tree_file file, void *buffer, size_t size,
			 uint64_t offset)
{
	return union_read(fs_of(tree), file.id, buffer, size, offset);
}

static ssize_t tree_write(struct tree *tree, const struct tree_caller *caller,
			  struct tree_file file, const struct tree_write *write)
{
	(void)caller;
	if (!write->flags)
		return union_write_back(fs_of(tree), file.id, write->bytes, write->size,
					write->offset);
	return union_write(fs_of(tree), file.id, write->bytes, write->size, write->offset);
}

static int tree_allocate(struct tree *tree, struct tree_file file, int mode, uint64_t offset,
			 uint64_t length)
{
	return union_allocate(fs_of(tree), file.id, mode, offset, length);
}

static int64_t tree_seek(struct tree *tree, struct tree_file file, uint64_t offset, int whence)
{
	return union_seek(fs_of(tree), file.id, offset, whence);
}

static int tree_fsync(struct tree *tree, struct tree_file file, bool data_only)
{
	uint64_t writer = writer_of(file.handle);
	int err = union_fsync(fs_of(tree), file.id, data_only);

	return writer ? write_error_report(fs_of(tree), file.id, writer, err) : err;
}

static const struct tree_ops union_ops = {
	.retire = tree_retire,
	.free = tree_free,
	.sync = tree_sync,
	.checkpoint = tree_checkpoint,
	.statfs = tree_statfs,
	.lookup = tree_lookup,
	.forget = tree_forget,
	.list = tree_list,
	.create = tree_create,
	.link = tree_link,
	.remove = tree_remove,
	.rename = tree_rename,
	.getattr = tree_getattr,
	.changes_unseen = tree_changes_unseen,
	.setattr = tree_setattr,
	.readlink = tree_readlink,
	.getxattr = tree_getxattr,
	.listxattr = tree_listxattr,
	.setxattr = tree_setxattr,
	.removexattr = tree_removexattr,
	.open = tree_open,
	.flush = tree_flush,
	.close = tree_close,
	.closes_at_once = tree_closes_at_once,
	.read = tree_read,
	.write = tree_write,
	.allocate = tree_allocate,
	.seek = tree_seek,
	.fsync = tree_fsync,
};

int union_tree_new(const struct owners *owners, struct tree **out)
{
	struct union_tree *whole = malloc(sizeof(*whole));

	if (!whole)
		return -ENOMEM;
	*whole = (struct union_tree){ { .ops = &union_ops,
					.name_timeout = TREE_FOREVER,
					.attr_timeout = TREE_FOREVER,
					.is_read_only = !owners->fs->upper.root,
					.strips_setid = true,
					.lists_entries = !owners->override_xattr },
				      *owners };
	*out = &whole->tree;
	return 0;
}
