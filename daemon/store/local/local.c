// SPDX-License-Identifier: Apache-2.0
/*
 * An object is an O_PATH descriptor. Calls that do not take one go through /proc/self/fd, which
 * leads to the inode itself, even a symbolic link's. That lookup costs more than most calls. So a
 * new regular file, which is about to get several, keeps the descriptor that made it, and a
 * directory is opened for reading when its xattrs are first used.
 */
#include "store/local/internal.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <linux/securebits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/fsuid.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

/* This is newer than some systems' headers. */
#ifndef SYS_fchmodat2
#define SYS_fchmodat2 452
#endif

struct local_obj {
	struct store_obj base;
	int fd;
	bool is_root; /* its descriptor is from local_open(), and can sync the filesystem */
	bool makes_writable; /* see local_make_writable() */
	bool is_writable; /* its descriptor */
	atomic_bool is_open; /* for reading, and not with O_PATH */
	_Atomic mode_t type; /* 0 until it is known */
	_Atomic uint64_t dev; /* likewise */
};

struct proc_path {
	char text[32];
};

static const struct store_ops local_ops;
static bool can_act_as_others;
static uid_t own_uid;
static gid_t own_gid;

static struct local_obj *local_of(struct store_obj *obj)
{
	return container_of(obj, struct local_obj, base);
}

int local_fd(struct store_obj *obj)
{
	return local_of(obj)->fd;
}

/* Whether calls can take its descriptor, which for a directory is replaced to that end. */
static bool try_open(struct store_obj *obj)
{
	struct local_obj *local = local_of(obj);
	autoclose int fd = -1;

	if (local->is_open || !S_ISDIR(local->type))
		return local->is_open;
	fd = openat(local->fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	/* In one step, since other threads may be using the number. */
	if (fd >= 0 && dup3(fd, local->fd, O_CLOEXEC) >= 0)
		local->is_open = true;
	return local->is_open;
}

static struct proc_path path_of(struct store_obj *obj)
{
	struct proc_path path;

	snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", local_fd(obj));
	return path;
}

void local_init(void)
{
	umask(0);
	own_uid = geteuid();
	own_gid = getegid();
	/* Keep the capabilities while a thread creates files under another uid. */
	can_act_as_others =
		!prctl(PR_SET_SECUREBITS, prctl(PR_GET_SECUREBITS) | SECBIT_NO_SETUID_FIXUP);
}

/* It takes @fd, also on failure. */
static int wrap(int fd, struct store_obj **out)
{
	struct local_obj *obj = malloc(sizeof(*obj));

	if (!obj) {
		close(fd);
		return -ENOMEM;
	}
	*obj = (struct local_obj){ { &local_ops, 1 }, .fd = fd };
	*out = &obj->base;
	return 0;
}

int local_open(int fd, struct store_obj **out)
{
	int err = wrap(fd, out);

	if (!err && !(fcntl(fd, F_GETFL) & O_PATH))
		local_of(*out)->is_root = local_of(*out)->is_open = true;
	return err;
}

void local_make_writable(struct store_obj *dir)
{
	local_of(dir)->makes_writable = true;
}

int local_reopen(struct store_obj *dir, struct store_obj **out)
{
	int fd = openat(local_fd(dir), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	return fd < 0 ? -errno : local_open(fd, out);
}

int local_open_view(struct store_obj *dir, struct store_obj **out)
{
	struct mount_attr attr = { .attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOATIME,
				   .attr_clr = MOUNT_ATTR__ATIME };
	autoclose int fd =
		open_tree(local_fd(dir), "", AT_EMPTY_PATH | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);

	if (fd < 0 || mount_setattr(fd, "", AT_EMPTY_PATH, &attr, sizeof(attr)))
		return -errno;
	return wrap(take_fd(&fd), out);
}

static void local_free(struct store_obj *obj)
{
	close(local_fd(obj));
	free(local_of(obj));
}

/* Never into another mount, which might be one that this daemon serves. */
static const struct open_how beneath = {
	.flags = O_PATH | O_NOFOLLOW | O_CLOEXEC,
	.resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV,
};

static int open_beneath(int dir_fd, const char *path)
{
	return result((int)syscall(SYS_openat2, dir_fd, path, &beneath, sizeof(beneath)));
}

static int local_walk(struct store_obj *dir, const char *path, struct store_obj **out)
{
	autoclose int step = -1;
	int fd, err;

	while (strnlen(path, PATH_MAX) == PATH_MAX) {
		const char *cut = memrchr(path, '/', PATH_MAX);
		autofree char *head = NULL;

		if (!cut)
			return -ENAMETOOLONG;
		head = strndup(path, cut - path);
		fd = head ? open_beneath(step < 0 ? local_fd(dir) : step, head) : -ENOMEM;
		if (fd < 0)
			return fd;
		cleanup_close(&step);
		step = fd;
		path = cut + 1;
	}
	fd = open_beneath(step < 0 ? local_fd(dir) : step, path);
	err = fd < 0 ? fd : wrap(fd, out);
	if (!err)
		local_of(*out)->makes_writable = local_of(dir)->makes_writable;
	return err;
}

static struct timespec time_of(struct statx_timestamp time)
{
	return (struct timespec){ time.tv_sec, time.tv_nsec };
}

static int stat_fd(int fd, struct attr *attr)
{
	struct statx stx;

	if (statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_BTIME, &stx))
		return -errno;
	*attr = (struct attr){
		.dev = makedev(stx.stx_dev_major, stx.stx_dev_minor),
		.ino = stx.stx_ino,
		.size = stx.stx_size,
		.blocks = stx.stx_blocks,
		.rdev = makedev(stx.stx_rdev_major, stx.stx_rdev_minor),
		.mode = stx.stx_mode,
		.nlink = stx.stx_nlink,
		.uid = stx.stx_uid,
		.gid = stx.stx_gid,
		.atime = time_of(stx.stx_atime),
		.mtime = time_of(stx.stx_mtime),
		.ctime = time_of(stx.stx_ctime),
	};
	if (stx.stx_mask & STATX_BTIME)
		attr->btime = time_of(stx.stx_btime);
	return 0;
}

static int local_stat(struct store_obj *obj, struct attr *attr)
{
	int err = stat_fd(local_fd(obj), attr);

	if (err)
		return err;
	local_of(obj)->dev = attr->dev;
	local_of(obj)->type = attr->mode & S_IFMT;
	return 0;
}

/*
 * Without root: a caller's descriptor keeps its rights, whatever the mode has become. If this
 * returns true, the caller tries again and then puts @mode back.
 */
static bool add_owner_rights(struct store_obj *obj, mode_t *mode)
{
	struct stat st;

	if (fstat(local_fd(obj), &st) || !S_ISREG(st.st_mode))
		return false;
	*mode = st.st_mode;
	return !chmod(path_of(obj).text, st.st_mode | S_IRUSR | S_IWUSR);
}

int local_open_fd(struct store_obj *obj, int flags)
{
	struct proc_path path = path_of(obj);
	int fd = result(open(path.text, flags | O_NOATIME | O_CLOEXEC));
	mode_t mode;

	if (fd == -EPERM)
		fd = result(open(path.text, flags | O_CLOEXEC));
	if (fd == -EACCES && (flags & O_RDWR) && add_owner_rights(obj, &mode)) {
		fd = result(open(path.text, flags | O_CLOEXEC));
		chmod(path.text, mode);
	}
	return fd;
}

static int resize(struct store_obj *obj, uint64_t size)
{
	autoclose int fd = -1;
	int err;

	if (local_of(obj)->is_writable)
		return result(ftruncate(local_fd(obj), (off_t)size));
	err = result(truncate(path_of(obj).text, (off_t)size));
	if (err != -EACCES)
		return err;
	fd = local_open_fd(obj, O_RDWR);
	return fd < 0 ? fd : result(ftruncate(fd, (off_t)size));
}

static int set_mode(struct store_obj *obj, mode_t mode)
{
	int err;

	if (local_of(obj)->is_open)
		return result(fchmod(local_fd(obj), mode));
	err = result((int)syscall(SYS_fchmodat2, local_fd(obj), "", mode, AT_EMPTY_PATH));
	/* It came with Linux 6.6, and a seccomp filter may give EPERM for a call that it lacks. */
	if (err == -ENOSYS || err == -EPERM)
		err = result(chmod(path_of(obj).text, mode));
	return err;
}

/* The size goes first, as likeliest to fail. The owner goes before the mode, which it strips. */
static int local_change(struct store_obj *obj, const struct attr *attr, unsigned int what)
{
	const struct timespec omit = { .tv_nsec = UTIME_OMIT };
	const struct timespec times[2] = { what & CHANGE_ATIME ? attr->atime : omit,
					   what & CHANGE_MTIME ? attr->mtime : omit };
	int err = what & CHANGE_SIZE ? resize(obj, attr->size) : 0;

	if (!err && (what & (CHANGE_UID | CHANGE_GID)))
		err = result(fchownat(local_fd(obj), "", what & CHANGE_UID ? attr->uid : (uid_t)-1,
				      what & CHANGE_GID ? attr->gid : (gid_t)-1, AT_EMPTY_PATH));
	if (!err && (what & CHANGE_MODE))
		err = set_mode(obj, attr->mode & ALLPERMS);
	if (!err && (what & CHANGE_TIMES))
		err = result(utimensat(local_fd(obj), "", times, AT_EMPTY_PATH));
	return err;
}

static ssize_t local_readlink(struct store_obj *obj, char *target, size_t size)
{
	return size_result(readlinkat(local_fd(obj), "", target, size));
}

/* It takes @fd, which has just made a regular file in @dir. */
static int wrap_new_file(struct store_obj *dir, int fd, struct store_obj **out)
{
	int err = wrap(fd, out);

	if (!err) {
		local_of(*out)->is_open = true;
		local_of(*out)->is_writable = local_of(dir)->makes_writable;
		local_of(*out)->type = S_IFREG;
	}
	return err;
}

/* Returns a descriptor for a regular file, and otherwise 0. */
static int make_object(struct store_obj *dir, const char *name, const struct attr *attr,
		       const char *target)
{
	int dir_fd = local_fd(dir), access = local_of(dir)->makes_writable ? O_RDWR : O_RDONLY;

	if (S_ISREG(attr->mode))
		return result(openat(dir_fd, name, access | O_CREAT | O_EXCL | O_CLOEXEC,
				     attr->mode & ALLPERMS));
	if (S_ISDIR(attr->mode))
		return result(mkdirat(dir_fd, name, attr->mode & ALLPERMS));
	if (S_ISLNK(attr->mode))
		return result(symlinkat(target, dir_fd, name));
	return result(mknodat(dir_fd, name, attr->mode, attr->rdev));
}

static int local_create(struct store_obj *dir, const char *name, const struct attr *attr,
			const char *target, struct store_obj **out)
{
	bool as_other = can_act_as_others && (attr->uid != own_uid || attr->gid != own_gid);
	int made, err;

	/* These two change the calling thread alone. */
	if (as_other) {
		setfsgid(attr->gid);
		setfsuid(attr->uid);
	}
	made = make_object(dir, name, attr, target);
	if (as_other) {
		setfsuid(own_uid);
		setfsgid(own_gid);
	}
	if (made < 0)
		return made;

	err = S_ISREG(attr->mode) ? wrap_new_file(dir, made, out) : local_walk(dir, name, out);
	if (err)
		unlinkat(local_fd(dir), name, S_ISDIR(attr->mode) ? AT_REMOVEDIR : 0);
	return err;
}

static int local_link(struct store_obj *obj, struct store_obj *dir, const char *name)
{
	return result(linkat(AT_FDCWD, path_of(obj).text, local_fd(dir), name, AT_SYMLINK_FOLLOW));
}

static int local_remove(struct store_obj *dir, const char *name, bool is_dir)
{
	return result(unlinkat(local_fd(dir), name, is_dir ? AT_REMOVEDIR : 0));
}

static int local_rename(struct store_obj *from_dir, const char *from, struct store_obj *to_dir,
			const char *to, unsigned int flags)
{
	return result(renameat2(local_fd(from_dir), from, local_fd(to_dir), to, flags));
}

static ssize_t local_getxattr(struct store_obj *obj, const char *name, void *value, size_t size)
{
	if (try_open(obj))
		return size_result(fgetxattr(local_fd(obj), name, value, size));
	return size_result(getxattr(path_of(obj).text, name, value, size));
}

static ssize_t local_listxattr(struct store_obj *obj, char *names, size_t size)
{
	if (local_of(obj)->is_open)
		return size_result(flistxattr(local_fd(obj), names, size));
	return size_result(listxattr(path_of(obj).text, names, size));
}

static int set_xattr(struct store_obj *obj, const char *name, const void *value, size_t size,
		     int flags)
{
	if (try_open(obj))
		return result(fsetxattr(local_fd(obj), name, value, size, flags));
	return result(setxattr(path_of(obj).text, name, value, size, flags));
}

static int local_setxattr(struct store_obj *obj, const char *name, const void *value, size_t size,
			  int flags)
{
	int err = set_xattr(obj, name, value, size, flags);
	mode_t mode;

	if (err == -EACCES && add_owner_rights(obj, &mode)) {
		err = set_xattr(obj, name, value, size, flags);
		set_mode(obj, mode);
	}
	return err;
}

static int remove_xattr(struct store_obj *obj, const char *name)
{
	if (try_open(obj))
		return result(fremovexattr(local_fd(obj), name));
	return result(removexattr(path_of(obj).text, name));
}

static int local_removexattr(struct store_obj *obj, const char *name)
{
	int err = remove_xattr(obj, name);
	mode_t mode;

	if (err == -EACCES && add_owner_rights(obj, &mode)) {
		err = remove_xattr(obj, name);
		set_mode(obj, mode);
	}
	return err;
}

static int duplicate(struct store_obj *obj)
{
	/* This is refused where the filesystem has given the file another owner. */
	fcntl(local_fd(obj), F_SETFL, O_NOATIME);
	return result(fcntl(local_fd(obj), F_DUPFD_CLOEXEC, 0));
}

static int local_open_file(struct store_obj *obj, bool writable, struct store_file **out)
{
	const struct local_obj *local = local_of(obj);
	struct attr attr = { 0 };
	int fd, err = local->type ? 0 : local_stat(obj, &attr);

	if (err)
		return err;
	/* Opening a FIFO or a device has effects, and a layer may have changed under its mount. */
	if (!S_ISREG(local->type))
		return -EIO;
	if (writable && local->is_writable)
		fd = duplicate(obj);
	else
		fd = local_open_fd(obj, writable ? O_RDWR : O_RDONLY);
	return fd < 0 ? fd : local_file_new(&local_ops, fd, local->dev, out);
}

static int local_file_stat(struct store_file *file, struct attr *attr)
{
	return stat_fd(file->fd, attr);
}

static int local_sync_dir(struct store_obj *dir)
{
	autoclose int fd = local_open_fd(dir, O_RDONLY | O_DIRECTORY);

	return fd < 0 ? fd : result(fsync(fd));
}

/* A descriptor hears of the losses since it was opened, also those that another has reported. */
static int local_sync_all(struct store_obj *dir)
{
	autoclose int fd = -1;

	if (local_of(dir)->is_root)
		return result(syncfs(local_fd(dir)));
	fd = local_open_fd(dir, O_RDONLY | O_DIRECTORY);
	return fd < 0 ? fd : result(syncfs(fd));
}

static int local_statfs(struct store_obj *dir, struct statvfs *st)
{
	return result(fstatvfs(local_fd(dir), st));
}

static int local_lock(struct store_obj *root, int operation)
{
	return result(flock(local_fd(root), operation | LOCK_NB));
}

static const struct store_ops local_ops = {
	.traits = { .has_fds = true,
		    .has_flock = true,
		    .has_rename_flags = true,
		    .replaces_links = true },
	.free = local_free,
	.walk = local_walk,
	.stat = local_stat,
	.change = local_change,
	.readlink = local_readlink,
	.list = local_list,
	.list_names = local_list_names,
	.read_names = local_read_names,
	.create = local_create,
	.link = local_link,
	.remove = local_remove,
	.rename = local_rename,
	.getxattr = local_getxattr,
	.listxattr = local_listxattr,
	.setxattr = local_setxattr,
	.removexattr = local_removexattr,
	.open = local_open_file,
	.close = local_close,
	.file_stat = local_file_stat,
	.read = local_read,
	.write = local_write,
	.write_quietly = local_write_quietly,
	.allocate = local_allocate,
	.seek = local_seek,
	.fsync = local_fsync,
	.sync_dir = local_sync_dir,
	.sync_all = local_sync_all,
	.statfs = local_statfs,
	.lock = local_lock,
	.locker_open = local_locker_open,
	.locker_close = local_locker_close,
	.locker_set = local_locker_set,
	.locker_test = local_locker_test,
};
