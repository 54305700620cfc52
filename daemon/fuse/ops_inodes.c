// SPDX-License-Identifier: Apache-2.0
/* Requests about one object: its attributes and its contents. */
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <linux/xattr.h>
#include <string.h>
#include <sys/param.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include "bpf/protocol.h"
#include "fuse/notify.h"
#include "fuse/ops.h"
#include "tree/caller.h"
#include "tree/change.h"

double ops_attr_timeout(fuse_req_t req, fuse_ino_t id)
{
	const struct tree *tree = tree_of(req);

	if (tree->ops->changes_unseen && CALL(req, changes_unseen, id))
		return 0;
	return tree->attr_timeout;
}

static void reply_attr(fuse_req_t req, fuse_ino_t id, int err, const struct attr *attr)
{
	struct stat st;

	if (err) {
		fuse_reply_err(req, -err);
		return;
	}
	st = attr_to_stat(attr);
	fuse_reply_attr(req, &st, ops_attr_timeout(req, id));
}

static void op_getattr(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file)
{
	struct attr attr;

	(void)file;
	reply_attr(req, id, CALL(req, getattr, id, &attr), &attr);
}

static struct statx_timestamp timestamp_of(struct timespec time)
{
	return (struct statx_timestamp){ .tv_sec = time.tv_sec, .tv_nsec = time.tv_nsec };
}

static void op_statx(fuse_req_t req, fuse_ino_t id, int flags, int mask,
		     struct fuse_file_info *file)
{
	struct attr attr;
	int err = CALL(req, getattr, id, &attr);

	(void)flags;
	(void)mask;
	(void)file;
	if (err) {
		fuse_reply_err(req, -err);
		return;
	}
	struct statx stx = {
		.stx_mask = STATX_BASIC_STATS | (attr.btime.tv_sec ? STATX_BTIME : 0),
		.stx_blksize = attr_to_stat(&attr).st_blksize,
		.stx_nlink = attr.nlink,
		.stx_uid = attr.uid,
		.stx_gid = attr.gid,
		.stx_mode = attr.mode,
		.stx_ino = attr.ino,
		.stx_size = attr.size,
		.stx_blocks = attr.blocks,
		.stx_atime = timestamp_of(attr.atime),
		.stx_btime = timestamp_of(attr.btime),
		.stx_ctime = timestamp_of(attr.ctime),
		.stx_mtime = timestamp_of(attr.mtime),
		.stx_rdev_major = major(attr.rdev),
		.stx_rdev_minor = minor(attr.rdev),
	};

	fuse_reply_statx(req, 0, &stx, ops_attr_timeout(req, id));
}

/* For a request that leaves some of the caller's rights to the tree. */
static struct tree_caller caller_of(fuse_req_t req, bool kills_setid)
{
	struct tree_caller caller = ops_caller(req);

	caller.pid = fuse_req_ctx(req)->pid;
	caller.kills_setid = kills_setid;
	return caller;
}

static void op_setattr(fuse_req_t req, fuse_ino_t id, struct stat *st, int set,
		       struct fuse_file_info *file)
{
	const struct timespec now = { .tv_nsec = UTIME_NOW };
	struct tree_caller caller = caller_of(req, set & FUSE_SET_ATTR_KILL_SUID);
	struct attr attr = {
		.mode = st->st_mode,
		.uid = st->st_uid,
		.gid = st->st_gid,
		.size = st->st_size,
		.atime = set & FUSE_SET_ATTR_ATIME_NOW ? now : st->st_atim,
		.mtime = set & FUSE_SET_ATTR_MTIME_NOW ? now : st->st_mtim,
	};
	unsigned int what = (set & FUSE_SET_ATTR_MODE ? CHANGE_MODE : 0) |
			    (set & FUSE_SET_ATTR_UID ? CHANGE_UID : 0) |
			    (set & FUSE_SET_ATTR_GID ? CHANGE_GID : 0) |
			    (set & FUSE_SET_ATTR_SIZE ? CHANGE_SIZE : 0) |
			    (set & FUSE_SET_ATTR_ATIME ? CHANGE_ATIME : 0) |
			    (set & FUSE_SET_ATTR_MTIME ? CHANGE_MTIME : 0);
	const struct tree_file target = { id, file ? file->fh : 0 };

	reply_attr(req, id, CALL(req, setattr, &caller, target, &attr, what), &attr);
}

static void op_readlink(fuse_req_t req, fuse_ino_t id)
{
	char target[PATH_MAX];
	int err = CALL(req, readlink, id, target);

	if (err)
		fuse_reply_err(req, -err);
	else
		fuse_reply_readlink(req, target);
}

/* With no @room, the caller asks for the length. */
static void reply_xattr(fuse_req_t req, const char *bytes, ssize_t length, size_t room)
{
	if (length < 0)
		fuse_reply_err(req, (int)-length);
	else if (!room)
		fuse_reply_xattr(req, length);
	else if ((size_t)length > room)
		fuse_reply_err(req, ERANGE);
	else
		fuse_reply_buf(req, bytes, length);
}

static void op_getxattr(fuse_req_t req, fuse_ino_t id, const char *name, size_t room)
{
	autofree char *value = NULL;
	ssize_t length = CALL(req, getxattr, id, name, &value);

	reply_xattr(req, value, length, room);
}

static void op_listxattr(fuse_req_t req, fuse_ino_t id, size_t room)
{
	struct tree_caller caller = caller_of(req, false);
	autofree char *names = NULL;
	ssize_t length = CALL(req, listxattr, id, &names);

	if (length > 0)
		length = (ssize_t)caller_filter_xattrs(&caller, names, length);
	reply_xattr(req, names, length, room);
}

/* Whether the first attempt found the xattr as @flags demand. A repeat may find its own work. */
static bool passed_before(fuse_req_t req, fuse_ino_t id, const char *name, int flags)
{
	autofree char *value = NULL;
	ssize_t size;

	if (inflight_retry_note())
		return true;
	size = CALL(req, getxattr, id, name, &value);
	inflight_set_retry_note(flags & XATTR_CREATE ? size == -ENODATA : size >= 0);
	return false;
}

static void op_setxattr(fuse_req_t req, fuse_ino_t id, const char *name, const char *value,
			size_t size, int flags)
{
	const struct fuse_setxattr_in *in = inflight_arguments();
	struct tree_caller caller =
		caller_of(req, in->setxattr_flags & FUSE_SETXATTR_ACL_KILL_SGID);

	if ((flags & XATTR_CREATE) && passed_before(req, id, name, flags))
		flags &= ~XATTR_CREATE;
	fuse_reply_err(req, -CALL(req, setxattr, &caller, id, name, value, size, flags));
}

/* The kernel starts a chown() by removing the capabilities, which a refused one must leave. */
static int check_chown(fuse_req_t req, fuse_ino_t id)
{
	struct tree_caller caller = caller_of(req, false);
	struct attr old, changed = { 0 };
	unsigned int what = 0;
	int err = CALL(req, getattr, id, &old);

	return err ?: change_strip_setid(&caller, true, &old, &changed, &what);
}

static void op_removexattr(fuse_req_t req, fuse_ino_t id, const char *name)
{
	bool passed = passed_before(req, id, name, XATTR_REPLACE);
	int err = strcmp(name, XATTR_NAME_CAPS) == 0 ? check_chown(req, id) : 0;

	if (!err)
		err = CALL(req, removexattr, id, name);
	if (passed && err == -ENODATA)
		err = 0;
	fuse_reply_err(req, -err);
}

static int open_file(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file,
		     struct tree_opened *opened)
{
	int err;

	*opened = (struct tree_opened){ 0 };
	err = CALL(req, open, id, file->flags, opened);
	if (err)
		return err;
	file->fh = opened->handle;
	file->direct_io = opened->direct;
	file->backing_id = opened->backing_id;
	file->keep_cache = opened->keeps_pages;
	file->noflush = !opened->needs_flush;
	return 0;
}

int ops_open(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file)
{
	struct tree_opened opened;

	return open_file(req, id, file, &opened);
}

void ops_close(struct tree *tree, fuse_ino_t id, const struct fuse_file_info *file)
{
	tree->ops->close(tree, FILE_OF(id, file), file->flock_release ? file->lock_owner : 0);
}

/* libfuse has no field for that flag. Such an open is a reader's, whose pages are good. */
static int reply_open_asking(fuse_req_t req, const struct fuse_file_info *file)
{
	const struct fuse_open_out out = {
		.fh = file->fh,
		.open_flags = OPEN_ASKS_AT_MMAP | FOPEN_KEEP_CACHE | FOPEN_NOFLUSH |
			      (file->direct_io ? FOPEN_DIRECT_IO : 0),
	};

	return fuse_reply_buf(req, (const char *)&out, sizeof(out));
}

static void op_open(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file)
{
	struct tree *tree = tree_of(req);
	struct tree_opened opened;
	int err = open_file(req, id, file, &opened);

	if (err)
		fuse_reply_err(req, -err);
	else if (opened.asks_at_mmap ? reply_open_asking(req, file) : fuse_reply_open(req, file))
		ops_close(tree, id, file);
}

static void op_flush(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file)
{
	fuse_reply_err(req, -CALL(req, flush, FILE_OF(id, file), file->lock_owner));
}

static void op_release(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file)
{
	struct tree *tree = tree_of(req);

	/* A successor may get the request again. Where that would count twice, reply first. */
	if (tree->knows_handles) {
		ops_close(tree, id, file);
		fuse_reply_err(req, 0);
	} else {
		fuse_reply_err(req, 0);
		ops_close(tree, id, file);
	}
}

static void op_read(fuse_req_t req, fuse_ino_t id, size_t size, off_t offset,
		    struct fuse_file_info *file)
{
	autofree char *bytes = malloc(size);
	ssize_t done = bytes ? CALL(req, read, FILE_OF(id, file), bytes, size, offset) : -ENOMEM;

	if (done < 0)
		fuse_reply_err(req, (int)-done);
	else
		fuse_reply_buf(req, bytes, done);
}

/* The kernel takes a short write of its own dirty pages for a whole one. */
static ssize_t write_pages(fuse_req_t req, struct tree_file file, struct tree_write rest)
{
	struct tree_caller caller = ops_caller(req);
	size_t size = rest.size;

	rest.flags = 0;
	while (rest.size) {
		ssize_t done = CALL(req, write, &caller, file, &rest);

		if (done < 0)
			return done;
		rest.bytes = (const char *)rest.bytes + done;
		rest.size -= done;
		rest.offset += done;
	}
	/* Or the answer to a GETATTR that has crossed this write would keep the old mtime for good. */
	fuse_lowlevel_notify_inval_inode(session_of(req)->fuse, file.id, -1, 0);
	return (ssize_t)size;
}

static void op_write(fuse_req_t req, fuse_ino_t id, const char *bytes, size_t size, off_t offset,
		     struct fuse_file_info *file)
{
	const struct tree_write write = {
		bytes, size, offset, file->flags, inflight_retry_note(), inflight_set_retry_note
	};
	const struct fuse_write_in *in = inflight_arguments();
	/* Only a write that bypasses the kernel's cache names the owner of its locks. */
	bool is_direct = in->write_flags & FUSE_WRITE_LOCKOWNER;
	struct tree_caller caller = caller_of(req, in->write_flags & FUSE_WRITE_KILL_SUIDGID);
	size_t accepted;
	ssize_t done;

	if (file->writepage)
		done = write_pages(req, FILE_OF(id, file), write);
	else
		done = CALL(req, write, &caller, FILE_OF(id, file), &write);
	if (file->writepage && done < 0)
		tree_of(req)->untold->refusal = (int)done;
	accepted = MAX(done, 0);
	/* The kernel has put the bytes in its cache already, and Linux 7.3 leaves them there. */
	if (accepted < size && !is_direct)
		notify_drop_refused(session_fd(session_of(req)), id, offset + accepted,
				    size - accepted);
	if (done < 0)
		fuse_reply_err(req, (int)-done);
	else
		fuse_reply_write(req, done);
}

static void op_fallocate(fuse_req_t req, fuse_ino_t id, int mode, off_t offset, off_t length,
			 struct fuse_file_info *file)
{
	fuse_reply_err(req, -CALL(req, allocate, FILE_OF(id, file), mode, offset, length));
}

static void op_lseek(fuse_req_t req, fuse_ino_t id, off_t offset, int whence,
		     struct fuse_file_info *file)
{
	int64_t found = offset < 0 ? -ENXIO : CALL(req, seek, FILE_OF(id, file), offset, whence);

	if (found < 0)
		fuse_reply_err(req, (int)-found);
	else
		fuse_reply_lseek(req, found);
}

static void op_fsync(fuse_req_t req, fuse_ino_t id, int data_only, struct fuse_file_info *file)
{
	fuse_reply_err(req, -CALL(req, fsync, FILE_OF(id, file), data_only));
}

static void op_statfs(fuse_req_t req, fuse_ino_t id)
{
	struct statvfs st = { 0 };
	int err = CALL(req, statfs, &st);

	(void)id;
	if (err)
		fuse_reply_err(req, -err);
	else
		fuse_reply_statfs(req, &st);
}

void ops_add_inodes(struct fuse_lowlevel_ops *ops)
{
	ops->getattr = op_getattr;
	ops->statx = op_statx;
	ops->setattr = op_setattr;
	ops->readlink = op_readlink;
	ops->getxattr = op_getxattr;
	ops->listxattr = op_listxattr;
	ops->setxattr = op_setxattr;
	ops->removexattr = op_removexattr;
	ops->open = op_open;
	ops->flush = op_flush;
	ops->release = op_release;
	ops->read = op_read;
	ops->write = op_write;
	ops->fallocate = op_fallocate;
	ops->lseek = op_lseek;
	ops->fsync = op_fsync;
	ops->fsyncdir = op_fsync;
	ops->statfs = op_statfs;
}
