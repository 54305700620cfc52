// SPDX-License-Identifier: Apache-2.0
/* Requests about the names in a directory. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>

#include "fuse/ops.h"

struct tree_caller ops_caller(fuse_req_t req)
{
	const struct fuse_ctx *ctx = fuse_req_ctx(req);

	return (struct tree_caller){ .uid = ctx->uid, .gid = ctx->gid, .umask = ctx->umask };
}

static struct fuse_entry_param param_of(const struct tree *tree, const struct tree_entry *entry)
{
	return (struct fuse_entry_param){ .ino = entry->id,
					  .attr = attr_to_stat(&entry->attr),
					  .attr_timeout = tree->attr_timeout,
					  .entry_timeout = tree->name_timeout };
}

static int reply_create(fuse_req_t req, const struct fuse_entry_param *param,
			struct fuse_file_info *file)
{
	/* The reply frees the request. */
	struct tree *tree = tree_of(req);
	int err = fuse_reply_create(req, param, file);

	if (err)
		ops_close(tree, param->ino, file);
	return err;
}

/* With @file, the reply also opens the entry. */
static void reply_entry(fuse_req_t req, int err, const struct tree_entry *entry,
			struct fuse_file_info *file)
{
	struct tree *tree = tree_of(req);
	struct fuse_entry_param param;

	if (err) {
		fuse_reply_err(req, -err);
		return;
	}
	err = file ? ops_open(req, entry->id, file) : 0;
	param = param_of(tree, entry);
	param.attr_timeout = entry->id ? ops_attr_timeout(req, entry->id) : 0;
	if (err)
		fuse_reply_err(req, -err);
	else if (!file)
		err = fuse_reply_entry(req, &param);
	else
		err = reply_create(req, &param, file);
	/* The kernel has not counted a lookup that it never got. */
	if (err && entry->id)
		tree->ops->forget(tree, entry->id, 1);
}

static void op_lookup(fuse_req_t req, fuse_ino_t dir, const char *name)
{
	struct tree_entry entry;

	reply_entry(req, CALL(req, lookup, (struct tree_name){ dir, name }, &entry), &entry, NULL);
}

static void op_forget(fuse_req_t req, fuse_ino_t id, uint64_t lookups)
{
	CALL(req, forget, id, lookups);
	fuse_reply_none(req);
}

static void op_forget_multi(fuse_req_t req, size_t count, struct fuse_forget_data *forgets)
{
	for (size_t i = 0; i < count; i++)
		CALL(req, forget, forgets[i].ino, forgets[i].nlookup);
	fuse_reply_none(req);
}

/*
 * The kernel has checked the name, and has kept its own callers out of the directory ever since. So
 * a repeat that finds the name made has found its own work, unless the tree is shared. There a link
 * must lead to the node @id. For the @id 0, any file will do that the caller could just have made.
 */
static int find_created(fuse_req_t req, struct tree_name name, fuse_ino_t id,
			struct tree_entry *entry)
{
	const struct attr *attr = &entry->attr;
	int err = CALL(req, lookup, name, entry);

	if (err)
		return err;
	if (!entry->id)
		return -EEXIST;
	if (!tree_of(req)->is_shared || entry->id == id ||
	    (!id && S_ISREG(attr->mode) && attr->uid == fuse_req_ctx(req)->uid && !attr->size))
		return 0;
	CALL(req, forget, entry->id, 1);
	return -EEXIST;
}

static struct tree_retry_note retry_note_of_request(void)
{
	return (struct tree_retry_note){ .value = inflight_retry_note(),
					 .set = inflight_set_retry_note };
}

/* A repeated request that finds its name gone has found its own work. */
static int accept_repeat(int err)
{
	return err == -ENOENT && inflight_is_repeat() ? 0 : err;
}

static void create(fuse_req_t req, fuse_ino_t dir, const char *text, struct tree_object object,
		   struct fuse_file_info *file)
{
	const struct tree_name name = { dir, text };
	const struct tree_retry_note retry_note = retry_note_of_request();
	bool is_exclusive = !file || (file->flags & O_EXCL);
	struct tree_caller caller = ops_caller(req);
	struct tree_entry entry;
	int err;

	if (tree_of(req)->is_shared && is_exclusive && text)
		object.retry_note = &retry_note;
	err = CALL(req, create, &caller, name, &object, &entry);
	if (err == -EEXIST && inflight_is_repeat() && !object.retry_note)
		err = find_created(req, name, 0, &entry);
	/* Another client was first. The kernel then looks again, and checks the permissions. */
	if (err == -EEXIST && tree_of(req)->is_shared && !is_exclusive)
		err = -ESTALE;
	reply_entry(req, err, &entry, file);
}

static void op_mknod(fuse_req_t req, fuse_ino_t dir, const char *name, mode_t mode, dev_t device)
{
	create(req, dir, name, (struct tree_object){ .mode = mode, .device = device }, NULL);
}

static void op_mkdir(fuse_req_t req, fuse_ino_t dir, const char *name, mode_t mode)
{
	create(req, dir, name, (struct tree_object){ .mode = S_IFDIR | mode }, NULL);
}

static void op_symlink(fuse_req_t req, const char *target, fuse_ino_t dir, const char *name)
{
	create(req, dir, name,
	       (struct tree_object){ .mode = S_IFLNK | ACCESSPERMS, .target = target }, NULL);
}

static void op_create(fuse_req_t req, fuse_ino_t dir, const char *name, mode_t mode,
		      struct fuse_file_info *file)
{
	create(req, dir, name, (struct tree_object){ .mode = S_IFREG | (mode & ALLPERMS) }, file);
}

static void op_tmpfile(fuse_req_t req, fuse_ino_t dir, mode_t mode, struct fuse_file_info *file)
{
	op_create(req, dir, NULL, mode, file);
}

static void op_link(fuse_req_t req, fuse_ino_t id, fuse_ino_t dir, const char *text)
{
	const struct tree_name name = { dir, text };
	struct tree_entry entry;
	int err = CALL(req, link, id, name, &entry);

	if (err == -EEXIST && inflight_is_repeat())
		err = find_created(req, name, id, &entry);
	reply_entry(req, err, &entry, NULL);
}

/* What a name stands for. Its id is not held. */
static int peek(fuse_req_t req, struct tree_name name, struct tree_entry *entry)
{
	int err = CALL(req, lookup, name, entry);

	if (!err && entry->id)
		CALL(req, forget, entry->id, 1);
	return err;
}

/*
 * Returns 1 if a predecessor has taken the object from its name. The name may exist either way,
 * after an exchange or when another client has made it anew, so the first attempt notes the object.
 */
static int was_name_removed(fuse_req_t req, struct tree_name name)
{
	struct tree_entry entry;
	int err = peek(req, name, &entry);
	uint64_t noted = inflight_retry_note(), identity;

	if (err)
		return err;
	if (!entry.id)
		return noted ? 1 : -ENOENT;
	/* Another client's new file may have the number of the one that was removed. */
	identity = tree_of(req)->is_shared ? attr_identity(&entry.attr) : entry.attr.ino;
	if (noted)
		return noted != identity;
	inflight_set_retry_note(identity);
	return 0;
}

static void remove_name(fuse_req_t req, struct tree_name name, bool is_dir)
{
	int err = tree_of(req)->is_shared ? was_name_removed(req, name) : 0;

	if (!err)
		err = accept_repeat(CALL(req, remove, name, is_dir));
	fuse_reply_err(req, err < 0 ? -err : 0);
}

static void op_unlink(fuse_req_t req, fuse_ino_t dir, const char *name)
{
	remove_name(req, (struct tree_name){ dir, name }, false);
}

static void op_rmdir(fuse_req_t req, fuse_ino_t dir, const char *name)
{
	remove_name(req, (struct tree_name){ dir, name }, true);
}

static uint64_t id_if_dir(fuse_req_t req, struct tree_name name)
{
	struct tree_entry entry;

	if (peek(req, name, &entry) || !S_ISDIR(entry.attr.mode))
		return 0;
	return entry.id;
}

static void op_rename(fuse_req_t req, fuse_ino_t from_dir, const char *from_name, fuse_ino_t to_dir,
		      const char *to_name, unsigned int flags)
{
	const struct tree_name from = { from_dir, from_name }, to = { to_dir, to_name };
	uint64_t moved_dirs[2] = { 0 };
	int err = 0;

	if (flags == RENAME_NOREPLACE && tree_of(req)->is_shared) {
		fuse_reply_err(req,
			       -CALL(req, rename_noreplace, from, to, retry_note_of_request()));
		return;
	}
	if ((flags & RENAME_EXCHANGE) || tree_of(req)->is_shared)
		err = was_name_removed(req, from);
	if (!err)
		err = accept_repeat(CALL(req, rename, from, to, flags, moved_dirs));
	else if (err > 0)
		err = 0;
	if (!err && inflight_is_repeat() && from_dir != to_dir) {
		moved_dirs[0] = id_if_dir(req, to);
		moved_dirs[1] = id_if_dir(req, from);
	}
	/* The kernel's cached listing has the old "..". The caller's lock keeps its pages idle. */
	for (size_t i = 0; i < ARRAY_SIZE(moved_dirs); i++)
		if (moved_dirs[i] && !tree_of(req)->is_shared)
			fuse_lowlevel_notify_inval_inode(session_of(req)->fuse, moved_dirs[i], 0,
							 0);
	fuse_reply_err(req, -err);
}

/* Listings have no state. After ENOSYS the kernel opens directories itself, and caches them. */
static void op_opendir(fuse_req_t req, fuse_ino_t dir, struct fuse_file_info *file)
{
	(void)dir;
	if (tree_of(req)->is_shared)
		fuse_reply_open(req, file);
	else
		fuse_reply_err(req, ENOSYS);
}

struct listing {
	fuse_req_t req;
	char *bytes;
	size_t size, used;
};

static bool reserve(struct listing *listing, size_t size)
{
	if (size > listing->size - listing->used)
		return false;
	listing->used += size;
	return true;
}

static bool add_name(void *context, const struct tree_dirent *dirent)
{
	struct stat st = { .st_ino = dirent->ino, .st_mode = dirent->type };
	struct listing *listing = context;

	return reserve(listing, fuse_add_direntry(listing->req, listing->bytes + listing->used,
						  listing->size - listing->used, dirent->name, &st,
						  (off_t)dirent->next));
}

/* The node id 0 leaves the name to a LOOKUP. */
static bool add_entry(void *context, const struct tree_dirent *dirent)
{
	struct fuse_entry_param param = { .attr = { .st_ino = dirent->ino,
						    .st_mode = dirent->type } };
	struct listing *listing = context;

	if (dirent->entry)
		param = param_of(tree_of(listing->req), dirent->entry);
	return reserve(listing, fuse_add_direntry_plus(listing->req, listing->bytes + listing->used,
						       listing->size - listing->used, dirent->name,
						       &param, (off_t)dirent->next));
}

static void reply_listing(fuse_req_t req, fuse_ino_t dir, size_t size, off_t offset,
			  tree_visit_t *add)
{
	autofree char *bytes = malloc(size);
	struct listing listing = { req, bytes, size, 0 };
	int err = bytes ? CALL(req, list, dir, offset, add, &listing) : -ENOMEM;

	if (err)
		fuse_reply_err(req, -err);
	else
		fuse_reply_buf(req, bytes, listing.used);
}

static void op_readdir(fuse_req_t req, fuse_ino_t dir, size_t size, off_t offset,
		       struct fuse_file_info *file)
{
	(void)file;
	reply_listing(req, dir, size, offset, add_name);
}

static void op_readdirplus(fuse_req_t req, fuse_ino_t dir, size_t size, off_t offset,
			   struct fuse_file_info *file)
{
	(void)file;
	reply_listing(req, dir, size, offset, add_entry);
}

void ops_add_names(struct fuse_lowlevel_ops *ops)
{
	ops->lookup = op_lookup;
	ops->forget = op_forget;
	ops->forget_multi = op_forget_multi;
	ops->mknod = op_mknod;
	ops->mkdir = op_mkdir;
	ops->symlink = op_symlink;
	ops->create = op_create;
	ops->tmpfile = op_tmpfile;
	ops->link = op_link;
	ops->unlink = op_unlink;
	ops->rmdir = op_rmdir;
	ops->rename = op_rename;
	ops->opendir = op_opendir;
	ops->readdir = op_readdir;
	ops->readdirplus = op_readdirplus;
}
