// SPDX-License-Identifier: Apache-2.0
/* Requests about the names in a directory. */
#include <errno.h>
#include <limits.h>
#include <linux/capability.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/syscall.h>

#include "fuse/ops.h"

static bool has_group(const struct caller *caller, gid_t gid)
{
	autofree gid_t *groups = calloc(NGROUPS_MAX, sizeof(*groups));
	int count = groups ? fuse_req_getgroups(caller->context, NGROUPS_MAX, groups) : 0;

	for (int i = 0; i < count && i < NGROUPS_MAX; i++)
		if (groups[i] == gid)
			return true;
	return false;
}

/* The request does not say, and the caller may be root of a user namespace under any uid. */
static bool has_fsetid(const struct caller *caller)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3,
						   fuse_req_ctx(caller->context)->pid };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

	/* A caller in a pid namespace that the daemon cannot see has the pid 0. */
	if (!header.pid || syscall(SYS_capget, &header, sets))
		return !caller->uid;
	return sets[CAP_TO_INDEX(CAP_FSETID)].effective & CAP_TO_MASK(CAP_FSETID);
}

static bool may_setgid(const struct caller *caller, gid_t gid)
{
	return has_fsetid(caller) || has_group(caller, gid);
}

struct caller ops_caller(fuse_req_t req)
{
	const struct fuse_ctx *ctx = fuse_req_ctx(req);

	return (struct caller){ ctx->uid, ctx->gid, ctx->umask, may_setgid, req };
}

static struct fuse_entry_param param_of(uint64_t id, const struct attr *attr)
{
	return (struct fuse_entry_param){ .ino = id,
					  .attr = attr_to_stat(attr),
					  .attr_timeout = SESSION_TIMEOUT,
					  .entry_timeout = SESSION_TIMEOUT };
}

/* With @file, the reply also opens the entry. */
static void reply_entry(fuse_req_t req, int err, const struct union_entry *entry,
			struct fuse_file_info *file)
{
	struct unionfs *fs = fs_of(req);
	struct fuse_entry_param param;

	if (err) {
		fuse_reply_err(req, -err);
		return;
	}
	param = param_of(entry->id, &entry->attr);
	err = file ? ops_open(req, entry->id, file) : 0;
	if (err)
		fuse_reply_err(req, -err);
	else if (!file)
		err = fuse_reply_entry(req, &param);
	else if ((err = fuse_reply_create(req, &param, file)))
		ops_close(fs, entry->id, file);
	/* The kernel has not counted a lookup that it never got. */
	if (err && entry->id)
		union_forget(fs, entry->id, 1);
}

static void op_lookup(fuse_req_t req, fuse_ino_t dir, const char *name)
{
	struct union_entry entry;

	reply_entry(req, union_lookup(fs_of(req), dir, name, &entry), &entry, NULL);
}

static void op_forget(fuse_req_t req, fuse_ino_t id, uint64_t lookups)
{
	union_forget(fs_of(req), id, lookups);
	fuse_reply_none(req);
}

static void op_forget_multi(fuse_req_t req, size_t count, struct fuse_forget_data *forgets)
{
	for (size_t i = 0; i < count; i++)
		union_forget(fs_of(req), forgets[i].ino, forgets[i].nlookup);
	fuse_reply_none(req);
}

/*
 * The kernel has checked the name, and has kept others out of its directory ever since. So a repeat
 * that finds the name made, or gone, has found its own work.
 */
static int unless_made(fuse_req_t req, int err, fuse_ino_t dir, const char *name,
		       struct union_entry *entry)
{
	if (err != -EEXIST || !flight_is_repeat())
		return err;
	return union_lookup(fs_of(req), dir, name, entry) ?: entry->id ? 0 : -EEXIST;
}

static int unless_gone(int err)
{
	return err == -ENOENT && flight_is_repeat() ? 0 : err;
}

static void create(fuse_req_t req, fuse_ino_t dir, const char *name, struct union_object object,
		   struct fuse_file_info *file)
{
	struct caller caller = ops_caller(req);
	struct union_entry entry;
	int err = union_create(fs_of(req), &caller, dir, name, &object, &entry);

	reply_entry(req, unless_made(req, err, dir, name, &entry), &entry, file);
}

static void op_mknod(fuse_req_t req, fuse_ino_t dir, const char *name, mode_t mode, dev_t device)
{
	create(req, dir, name, (struct union_object){ mode, device, NULL }, NULL);
}

static void op_mkdir(fuse_req_t req, fuse_ino_t dir, const char *name, mode_t mode)
{
	create(req, dir, name, (struct union_object){ .mode = S_IFDIR | mode }, NULL);
}

static void op_symlink(fuse_req_t req, const char *target, fuse_ino_t dir, const char *name)
{
	create(req, dir, name, (struct union_object){ S_IFLNK | ACCESSPERMS, 0, target }, NULL);
}

static void op_create(fuse_req_t req, fuse_ino_t dir, const char *name, mode_t mode,
		      struct fuse_file_info *file)
{
	create(req, dir, name, (struct union_object){ .mode = S_IFREG | (mode & ALLPERMS) }, file);
}

static void op_tmpfile(fuse_req_t req, fuse_ino_t dir, mode_t mode, struct fuse_file_info *file)
{
	op_create(req, dir, NULL, mode, file);
}

static void op_link(fuse_req_t req, fuse_ino_t id, fuse_ino_t dir, const char *name)
{
	struct union_entry entry;
	int err = union_link(fs_of(req), id, dir, name, &entry);

	reply_entry(req, unless_made(req, err, dir, name, &entry), &entry, NULL);
}

static void op_remove(fuse_req_t req, fuse_ino_t dir, const char *name)
{
	fuse_reply_err(req, -unless_gone(union_remove(fs_of(req), dir, name)));
}

/* What a name stands for. Its id is not held. */
static int peek(struct unionfs *fs, struct union_name name, struct union_entry *entry)
{
	int err = union_lookup(fs, name.dir, name.name, entry);

	if (!err && entry->id)
		union_forget(fs, entry->id, 1);
	return err;
}

/* Returns 1 if a predecessor has made it. Both names exist either way, so it takes a witness. */
static int find_exchange(struct unionfs *fs, struct union_name from)
{
	struct union_entry entry;
	int err = peek(fs, from, &entry);

	if (!err && !flight_witness())
		flight_set_witness(entry.attr.ino);
	return err ?: flight_witness() && flight_witness() != entry.attr.ino;
}

static uint64_t id_if_dir(struct unionfs *fs, struct union_name name)
{
	struct union_entry entry;

	return !peek(fs, name, &entry) && S_ISDIR(entry.attr.mode) ? entry.id : 0;
}

static void op_rename(fuse_req_t req, fuse_ino_t from_dir, const char *from_name, fuse_ino_t to_dir,
		      const char *to_name, unsigned int flags)
{
	const struct union_name from = { from_dir, from_name }, to = { to_dir, to_name };
	struct unionfs *fs = fs_of(req);
	uint64_t rehomed[2] = { 0 };
	int err = flags & RENAME_EXCHANGE ? find_exchange(fs, from) : 0;

	err = err ? MIN(err, 0) : unless_gone(union_rename(fs, from, to, flags, rehomed));
	if (!err && flight_is_repeat() && from_dir != to_dir) {
		rehomed[0] = id_if_dir(fs, to);
		rehomed[1] = id_if_dir(fs, from);
	}
	/* The kernel's cached listing has the old "..". The caller's lock keeps its pages idle. */
	for (size_t i = 0; i < ARRAY_SIZE(rehomed); i++)
		if (rehomed[i])
			fuse_lowlevel_notify_inval_inode(session_of(req)->fuse, rehomed[i], 0, 0);
	fuse_reply_err(req, -err);
}

/* Listings have no state. After this reply the kernel opens directories itself, and caches them. */
static void op_opendir(fuse_req_t req, fuse_ino_t dir, struct fuse_file_info *file)
{
	(void)dir;
	(void)file;
	fuse_reply_err(req, ENOSYS);
}

struct page {
	fuse_req_t req;
	char *bytes;
	size_t size, used;
};

static bool take_room(struct page *page, size_t size)
{
	if (size > page->size - page->used)
		return false;
	page->used += size;
	return true;
}

static bool add_name(void *context, const struct union_dirent *dirent)
{
	struct stat st = { .st_ino = dirent->ino, .st_mode = dirent->type };
	struct page *page = context;

	return take_room(page, fuse_add_direntry(page->req, page->bytes + page->used,
						 page->size - page->used, dirent->name, &st,
						 (off_t)dirent->next));
}

/* The node id 0 leaves the name to a LOOKUP. */
static bool add_entry(void *context, const struct union_dirent *dirent)
{
	struct fuse_entry_param param = { .attr = { .st_ino = dirent->ino,
						    .st_mode = dirent->type } };
	struct page *page = context;

	if (dirent->untouched)
		param = param_of(dirent->untouched->id, &dirent->untouched->attr);
	return take_room(page, fuse_add_direntry_plus(page->req, page->bytes + page->used,
						      page->size - page->used, dirent->name, &param,
						      (off_t)dirent->next));
}

static void reply_listing(fuse_req_t req, fuse_ino_t dir, size_t size, off_t offset,
			  union_visit_t *add)
{
	autofree char *bytes = malloc(size);
	struct page page = { req, bytes, size, 0 };
	int err = bytes ? union_list(fs_of(req), dir, offset, add, &page) : -ENOMEM;

	if (err)
		fuse_reply_err(req, -err);
	else
		fuse_reply_buf(req, bytes, page.used);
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
	ops->unlink = op_remove;
	ops->rmdir = op_remove;
	ops->rename = op_rename;
	ops->opendir = op_opendir;
	ops->readdir = op_readdir;
	ops->readdirplus = op_readdirplus;
}
