// SPDX-License-Identifier: Apache-2.0
/* Names and attributes in CephFS. An object is a reference to one of the client's inodes. */
#include <limits.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "base/log.h"
#include "store/ceph/tracker.h"

#define WANT_ALL (CEPH_STATX_BASIC_STATS | CEPH_STATX_BTIME | CEPH_STATX_VERSION)
/* Few enough names that the client's cache of 16,384 entries still has them afterwards. */
#define NAMES_SIZE (32 << 10)

/* Takes the reference to @inode, also on failure. */
static int wrap(struct cephfs *client, struct Inode *inode, struct store_obj **out)
{
	struct cephfs_obj *obj = malloc(sizeof(*obj));

	if (!obj) {
		ceph_ll_put(client->mount, inode);
		return -ENOMEM;
	}
	*obj = (struct cephfs_obj){ .base = { &cephfs_ops, 1 },
				    .client = cephfs_get(client),
				    .inode = inode,
				    .losses_told = client->losses };
	*out = &obj->base;
	return 0;
}

int cephfs_wrap(struct store_obj *near, struct Inode *inode, struct store_obj **out)
{
	int err = wrap(cephfs_obj(near)->client, inode, out);

	if (!err)
		cephfs_obj(*out)->tracker = tracker_get(cephfs_obj(near)->tracker);
	return err;
}

static void cephfs_free(struct store_obj *obj)
{
	ceph_ll_put(ON(obj));
	tracker_put(cephfs_obj(obj)->tracker);
	cephfs_put(cephfs_obj(obj)->client);
	free(cephfs_obj(obj));
}

static int check_no_links(struct cephfs *client, const char *path)
{
	int err = 0;

	for (size_t length = 0; !err && path[length];) {
		autofree char *start = NULL;
		struct ceph_statx stx;

		length += 1 + strcspn(path + length + 1, "/");
		start = strndup(path, length);
		if (!start)
			return -ENOMEM;
		err = CEPHFS_CALL(client, WAIT_MDS,
				  ceph_statx(client->mount, start, &stx, CEPH_STATX_INO,
					     AT_SYMLINK_NOFOLLOW));
		if (!err && S_ISLNK(stx.stx_mode))
			err = -EMLINK;
	}
	return err;
}

int cephfs_open(struct cephfs *client, const char *path, struct store_obj **out)
{
	struct ceph_statx stx;
	struct Inode *inode;
	int err = client->is_restricted ? check_no_links(client, path) : 0;

	/* The type comes unasked, and asking for the mode could wait for a dead client. */
	if (!err)
		err = CEPHFS_CALL(client, WAIT_MDS,
				  ceph_ll_walk(client->mount, path, &inode, &stx, CEPH_STATX_INO, 0,
					       client->root));
	if (err)
		return err;
	if (S_ISDIR(stx.stx_mode))
		return wrap(client, inode, out);
	ceph_ll_put(client->mount, inode);
	return -ENOTDIR;
}

static int lookup(struct store_obj *dir, const char *name, struct store_obj **out)
{
	struct ceph_statx stx;
	struct Inode *inode;
	int err;

	err = ASK_MDS(dir,
		      ceph_ll_lookup(ON(dir), name, &inode, &stx, CEPH_STATX_INO, 0, AS_ROOT(dir)));
	return err ?: cephfs_wrap(dir, inode, out);
}

int cephfs_parent(struct store_obj *dir, struct store_obj **out)
{
	autoput struct store_obj *parent = NULL;
	struct ceph_statx stx;
	int err = cephfs_peek(dir, &stx);

	if (err)
		return err;
	if (stx.stx_ino == CEPH_INO_ROOT || cephfs_obj(dir)->inode == cephfs_obj(dir)->client->top)
		return -ENOENT;
	err = lookup(dir, "..", &parent);
	if (err)
		return err;
	/* That is what libcephfs gives for a directory that has been removed. */
	if (cephfs_obj(parent)->inode == cephfs_obj(dir)->inode)
		return -ENOENT;
	*out = take(&parent);
	return 0;
}

bool cephfs_share_client(struct store_obj *first, struct store_obj *second)
{
	return cephfs_obj(first)->client == cephfs_obj(second)->client;
}

bool cephfs_holds(struct store_obj *outer, struct store_obj *inner)
{
	autoput struct store_obj *parent = NULL;
	struct attr attr;

	if (cephfs_obj(outer)->inode == cephfs_obj(inner)->inode)
		return true;
	/* A snapshot does not change with the directory that it was taken of. */
	if (store_stat(inner, &attr) || attr.dev != CEPH_NOSNAP)
		return false;
	return !cephfs_parent(inner, &parent) && cephfs_holds(outer, parent);
}

int cephfs_writable_ino(struct store_obj *obj, uint64_t *ino)
{
	struct ceph_statx stx;
	int err = cephfs_peek(obj, &stx);

	if (err)
		return err;
	*ino = stx.stx_ino;
	return stx.stx_dev == CEPH_NOSNAP ? 0 : -EROFS;
}

static int cephfs_walk(struct store_obj *dir, const char *path, struct store_obj **out)
{
	autoput struct store_obj *at = store_get(dir);

	cephfs_charge();
	while (*path) {
		size_t length = strcspn(path, "/");
		struct store_obj *next;
		char name[NAME_MAX + 1];
		int err;

		if (length > NAME_MAX)
			return -ENAMETOOLONG;
		*(char *)mempcpy(name, path, length) = 0;
		err = lookup(at, name, &next);
		if (err)
			return err;
		store_put(at);
		at = next;
		path += length + (path[length] == '/');
	}
	*out = take(&at);
	return 0;
}

static struct attr attr_of(const struct ceph_statx *stx)
{
	return (struct attr){
		.dev = stx->stx_dev,
		.ino = stx->stx_ino,
		.size = stx->stx_size,
		.blocks = stx->stx_blocks,
		.rdev = makedev((uint32_t)stx->stx_rdev >> MINOR_BITS,
				stx->stx_rdev % (1U << MINOR_BITS)),
		.mode = stx->stx_mode,
		.nlink = stx->stx_nlink,
		.uid = stx->stx_uid,
		.gid = stx->stx_gid,
		.atime = stx->stx_atime,
		.mtime = stx->stx_mtime,
		.ctime = stx->stx_ctime,
		.btime = stx->stx_btime,
		.version = stx->stx_version,
	};
}

static int cephfs_stat_rights(struct store_obj *obj, struct attr *attr)
{
	struct ceph_statx stx;
	int err = ASK_MDS(obj, ceph_ll_getattr(ON(obj), &stx, WANT_ALL, 0, AS_ROOT(obj)));

	if (err)
		return err;
	*attr = attr_of(&stx);
	err = cephfs_widen_time(obj, WIDE_ATIME, &attr->atime);
	return err ?: cephfs_widen_time(obj, WIDE_MTIME, &attr->mtime);
}

static int cephfs_stat(struct store_obj *obj, struct attr *attr)
{
	cephfs_refresh_if_stale(obj);
	return cephfs_stat_rights(obj, attr);
}

static int finish_change(struct store_obj *obj, unsigned int what)
{
	struct ceph_statx stx;
	int err = cephfs_peek(obj, &stx);

	if (err)
		return err;
	if ((what & CHANGE_MTIME) && S_ISREG(stx.stx_mode))
		return touched_add(obj, CHANGES_INODE | CHANGES_FILE_MTIME);
	/*
	 * While the client buffers a directory's mtime, it ignores later changes there. A union
	 * sets the mtime after them.
	 */
	if ((what & CHANGE_MTIME) && S_ISDIR(stx.stx_mode) && !tracker_is_for(obj, CEPHFS_UNION))
		return store_barrier(obj);
	return touched_add(obj, CHANGES_INODE);
}

static int cephfs_change(struct store_obj *obj, const struct attr *attr, unsigned int what)
{
	struct ceph_statx stx = {
		.stx_mode = attr->mode & ALLPERMS,
		.stx_uid = attr->uid,
		.stx_gid = attr->gid,
		.stx_size = attr->size,
		.stx_atime = attr->atime,
		.stx_mtime = attr->mtime,
		.stx_btime = attr->btime,
	};
	int mask = (what & CHANGE_MODE ? CEPH_SETATTR_MODE : 0) |
		   (what & CHANGE_UID ? CEPH_SETATTR_UID : 0) |
		   (what & CHANGE_GID ? CEPH_SETATTR_GID : 0) |
		   (what & CHANGE_SIZE ? CEPH_SETATTR_SIZE : 0) |
		   (what & CHANGE_ATIME ? CEPH_SETATTR_ATIME : 0) |
		   (what & CHANGE_MTIME ? CEPH_SETATTR_MTIME : 0) |
		   (what & CHANGE_BTIME ? CEPH_SETATTR_BTIME : 0);
	int err = what & CHANGE_ATIME ? cephfs_narrow_time(obj, WIDE_ATIME, &stx.stx_atime) : 0;

	cephfs_refresh_if_stale(obj);
	if (!err && (what & CHANGE_MTIME))
		err = cephfs_narrow_time(obj, WIDE_MTIME, &stx.stx_mtime);
	if (err)
		return err;
	/* Ceph strips the set-id bits at these changes, though that is for the kernel to decide. */
	if (!(what & CHANGE_MODE) && (what & (CHANGE_SIZE | CHANGE_UID | CHANGE_GID))) {
		struct attr old;

		err = cephfs_stat(obj, &old);
		if (err)
			return err;
		if (old.mode & (S_ISUID | S_ISGID)) {
			stx.stx_mode = old.mode & ALLPERMS;
			mask |= CEPH_SETATTR_MODE;
		}
	}
	cephfs_charge();
	err = ASK_MDS(obj, ceph_ll_setattr(ON(obj), &stx, mask, AS_ROOT(obj)));
	return err ?: finish_change(obj, what);
}

static ssize_t cephfs_readlink(struct store_obj *obj, char *target, size_t size)
{
	return ASK_MDS(obj, ceph_ll_readlink(ON(obj), target, size, AS_ROOT(obj)));
}

static int visit_name(struct store_obj *dir, const char *name, store_visit_t *visit, void *context)
{
	autoput struct store_obj *obj = NULL;
	struct attr attr;
	int err;

	if (!strcmp(name, ".") || !strcmp(name, ".."))
		return 0;
	err = lookup(dir, name, &obj);
	if (err == -ENOENT)
		log_info("%s vanished from a directory in CephFS while it was listed", name);
	if (err)
		return err == -ENOENT ? 0 : err;
	/*
	 * A listing has stale sizes and times for files that another client has just written. This
	 * asks the MDS for those alone.
	 */
	return cephfs_stat(obj, &attr) ?: visit(context, name, obj, &attr);
}

/*
 * Many names at a call, and then lookups, which the client answers from that listing. Asked for one
 * entry at a time, it would make a request of the MDS for each subdirectory.
 */
static int cephfs_list(struct store_obj *dir, store_visit_t *visit, void *context)
{
	struct cephfs *client = cephfs_obj(dir)->client;
	autofree char *names = malloc(NAMES_SIZE);
	struct ceph_dir_result *stream;
	int length = 1, err;

	err = names ? ASK_MDS(dir, ceph_ll_opendir(ON(dir), &stream, client->root)) : -ENOMEM;
	if (err)
		return err;
	while (!err && length > 0) {
		cephfs_charge();
		length = CEPHFS_CALL(client, WAIT_MDS,
				     ceph_getdnames(client->mount, stream, names, NAMES_SIZE));
		for (int at = 0; !err && at < length; at += (int)strlen(names + at) + 1)
			err = visit_name(dir, names + at, visit, context);
	}
	ceph_ll_releasedir(client->mount, stream);
	return err ?: length;
}

static int cephfs_remove(struct store_obj *dir, const char *name, bool is_dir)
{
	typeof(ceph_ll_unlink) *remove = is_dir ? ceph_ll_rmdir : ceph_ll_unlink;

	return CHANGE_MDS(dir, CHANGES_ENTRIES, remove(ON(dir), name, AS_ROOT(dir)));
}

/* The client files the request under the directory that it moves to. */
static int cephfs_rename(struct store_obj *from_dir, const char *from, struct store_obj *to_dir,
			 const char *to, unsigned int flags)
{
	autoput struct store_obj *source = NULL;
	/* If the source is missing, the client makes every later lookup of @to wait for ever. */
	int err = lookup(from_dir, from, &source);

	(void)flags;
	if (err)
		return err;
	return CHANGE_MDS(
		to_dir, CHANGES_ENTRIES,
		ceph_ll_rename(ON(from_dir), from, cephfs_obj(to_dir)->inode, to, AS_ROOT(to_dir)));
}

static int cephfs_find(struct store_obj *near, uint64_t ino, struct store_obj **out)
{
	struct Inode *inode;
	int err;

	cephfs_charge();
	err = ASK_MDS(near, ceph_ll_lookup_inode(cephfs_obj(near)->client->mount,
						 (struct inodeno_t){ ino }, &inode));
	return err ?: cephfs_wrap(near, inode, out);
}

/* The client trusts its note that the name is missing. Only to create it does it ask the MDS. */
static void cephfs_refresh_name(struct store_obj *dir, const char *name)
{
	struct ceph_statx stx;
	struct Inode *inode;
	struct Fh *handle;

	cephfs_charge();
	if (ASK_MDS(dir, ceph_ll_create(ON(dir), name, S_IFREG, O_RDONLY | O_CREAT, &inode, &handle,
					&stx, 0, 0, AS_ROOT(dir))))
		return;
	ceph_ll_close(cephfs_obj(dir)->client->mount, handle);
	ceph_ll_put(cephfs_obj(dir)->client->mount, inode);
}

static int cephfs_last_change(struct store_obj *dir, struct timespec *time)
{
	char text[48] = "", *rest;
	ssize_t length;

	cephfs_charge();
	length = store_getxattr(dir, "ceph.dir.rctime", text, sizeof(text) - 1);
	if (length < 0)
		return (int)length;
	time->tv_sec = strtoll(text, &rest, 10);
	time->tv_nsec = *rest == '.' ? strtol(rest + 1, NULL, 10) : 0;
	return 0;
}

static ssize_t cephfs_getxattr(struct store_obj *obj, const char *name, void *value, size_t size)
{
	return ASK_MDS(obj, ceph_ll_getxattr(ON(obj), name, value, size, AS_ROOT(obj)));
}

static ssize_t cephfs_listxattr(struct store_obj *obj, char *names, size_t size)
{
	size_t length = 0;
	int err = ASK_MDS(obj, ceph_ll_listxattr(ON(obj), names, size, &length, AS_ROOT(obj)));

	return err < 0 ? err : (ssize_t)length;
}

static int cephfs_setxattr(struct store_obj *obj, const char *name, const void *value, size_t size,
			   int flags)
{
	/* No value at all would remove the attribute. */
	return CHANGE_MDS(obj, CHANGES_INODE,
			  ceph_ll_setxattr(ON(obj), name, value ?: "", size, flags, AS_ROOT(obj)));
}

static int cephfs_removexattr(struct store_obj *obj, const char *name)
{
	return CHANGE_MDS(obj, CHANGES_INODE, ceph_ll_removexattr(ON(obj), name, AS_ROOT(obj)));
}

/* The client buffers attribute changes, and a later rename can reach the MDS without them. */
static int cephfs_sync(struct store_obj *obj)
{
	int err;

	cephfs_charge();
	err = ASK_MDS(obj, ceph_ll_sync_inode(ON(obj), 0));
	return err ?: cephfs_check_session(cephfs_obj(obj)->client);
}

static int cephfs_sync_dir(struct store_obj *dir)
{
	int err = cephfs_sync(dir);

	if (!err && tracker_is_for(dir, CEPHFS_UNION))
		err = cephfs_confirm_ranks(dir, CHANGES_ENTRIES | CHANGES_INODE);
	return err ?: tracker_sync(dir);
}

static const char *cephfs_address(struct store_obj *obj)
{
	return cephfs_obj(obj)->client->address;
}

const struct store_ops cephfs_ops = {
	/*
	 * After a rename over a file, libcephfs drops the file's other names from its cache but
	 * still takes their directories for complete, and so reports them missing.
	 */
	.traits = { .is_slow = true,
		    .buffers_writes = true,
		    .is_cephfs = true,
		    .replaces_links = false },
	.free = cephfs_free,
	.walk = cephfs_walk,
	.parent = cephfs_parent,
	.find = cephfs_find,
	.last_change = cephfs_last_change,
	.stat = cephfs_stat,
	.stat_rights = cephfs_stat_rights,
	.change = cephfs_change,
	.readlink = cephfs_readlink,
	.list = cephfs_list,
	.create = cephfs_create,
	.link = cephfs_link,
	.remove = cephfs_remove,
	.rename = cephfs_rename,
	.refresh_name = cephfs_refresh_name,
	.refresh = cephfs_mark_stale,
	.can_rename = cephfs_can_rename,
	.same_layout = cephfs_same_layout,
	.inherit_layout = cephfs_inherit_layout,
	.getxattr = cephfs_getxattr,
	.listxattr = cephfs_listxattr,
	.setxattr = cephfs_setxattr,
	.removexattr = cephfs_removexattr,
	.open = cephfs_open_file,
	.open_uncached = cephfs_open_uncached,
	.open_unbuffered = cephfs_open_unbuffered,
	.close = cephfs_close,
	.file_stat = cephfs_file_stat,
	.read = cephfs_read,
	.write = cephfs_write,
	.write_quietly = cephfs_write_quietly,
	.allocate = cephfs_allocate,
	.seek = cephfs_seek,
	.fsync = cephfs_fsync,
	.barrier = cephfs_sync,
	.sync_dir = cephfs_sync_dir,
	.sync_all = cephfs_sync_all,
	.suspend_quotas = cephfs_suspend_quotas,
	.resume_quotas = cephfs_resume_quotas,
	.allowance = cephfs_allowance,
	.can_set_btime = cephfs_can_set_btime,
	.statfs = cephfs_statfs,
	.address = cephfs_address,
	.read_names = cephfs_read_names,
	.locker_open = cephfs_locker_open,
	.locker_close = cephfs_locker_close,
	.locker_set = cephfs_locker_set,
	.locker_test = cephfs_locker_test,
};
