// SPDX-License-Identifier: Apache-2.0
/*
 * An object is an O_PATH descriptor. Calls that do not take one go through /proc/self/fd, which
 * leads to the inode itself, even a symbolic link's.
 */
#include "store/local/local.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/securebits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/fsuid.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include "host/batch.h"
#include "host/quota.h"
#include "store/backend.h"

struct local_obj {
	struct store_obj base;
	int fd;
	atomic_bool is_regular; /* as far as is known */
};

struct proc_path {
	char text[32];
};

static const struct store_ops local_ops;
static bool can_act_as_others;
static uid_t own_uid;
static gid_t own_gid;

static int fd_of(struct store_obj *obj)
{
	return container_of(obj, struct local_obj, base)->fd;
}

static struct proc_path path_of(struct store_obj *obj)
{
	struct proc_path path;

	snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", fd_of(obj));
	return path;
}

static int result(int status)
{
	return status < 0 ? -errno : status;
}

static ssize_t size_result(ssize_t size)
{
	return size < 0 ? -errno : size;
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

int local_open(int fd, struct store_obj **out)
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

int local_reopen(struct store_obj *dir, struct store_obj **out)
{
	int fd = openat(fd_of(dir), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	return fd < 0 ? -errno : local_open(fd, out);
}

int local_fd(struct store_obj *obj)
{
	return fd_of(obj);
}

int local_open_view(struct store_obj *dir, struct store_obj **out)
{
	struct mount_attr attr = { .attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOATIME,
				   .attr_clr = MOUNT_ATTR__ATIME };
	autoclose int fd =
		open_tree(fd_of(dir), "", AT_EMPTY_PATH | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);

	if (fd < 0 || mount_setattr(fd, "", AT_EMPTY_PATH, &attr, sizeof(attr)))
		return -errno;
	return local_open(take_fd(&fd), out);
}

static void local_free(struct store_obj *obj)
{
	close(fd_of(obj));
	free(container_of(obj, struct local_obj, base));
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
	int fd;

	while (strnlen(path, PATH_MAX) == PATH_MAX) {
		const char *cut = memrchr(path, '/', PATH_MAX);
		autofree char *head = NULL;

		if (!cut)
			return -ENAMETOOLONG;
		head = strndup(path, cut - path);
		fd = head ? open_beneath(step < 0 ? fd_of(dir) : step, head) : -ENOMEM;
		if (fd < 0)
			return fd;
		cleanup_close(&step);
		step = fd;
		path = cut + 1;
	}
	fd = open_beneath(step < 0 ? fd_of(dir) : step, path);
	return fd < 0 ? fd : local_open(fd, out);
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
	int err = stat_fd(fd_of(obj), attr);

	if (!err && S_ISREG(attr->mode))
		container_of(obj, struct local_obj, base)->is_regular = true;
	return err;
}

/*
 * Without root: a caller's descriptor keeps its rights, whatever the mode has become. If this
 * returns true, the caller tries again and then puts @mode back.
 */
static bool lend_rights(struct store_obj *obj, mode_t *mode)
{
	struct stat st;

	if (fstat(fd_of(obj), &st) || !S_ISREG(st.st_mode))
		return false;
	*mode = st.st_mode;
	return !chmod(path_of(obj).text, st.st_mode | S_IRUSR | S_IWUSR);
}

static int reopen(struct store_obj *obj, int flags)
{
	struct proc_path path = path_of(obj);
	int fd = result(open(path.text, flags | O_NOATIME | O_CLOEXEC));
	mode_t mode;

	if (fd == -EPERM)
		fd = result(open(path.text, flags | O_CLOEXEC));
	if (fd == -EACCES && (flags & O_RDWR) && lend_rights(obj, &mode)) {
		fd = result(open(path.text, flags | O_CLOEXEC));
		chmod(path.text, mode);
	}
	return fd;
}

static int resize(struct store_obj *obj, uint64_t size)
{
	autoclose int fd = reopen(obj, O_RDWR);

	return fd < 0 ? fd : result(ftruncate(fd, (off_t)size));
}

/* The size goes first, as the likeliest to fail. The owner goes before the mode, which it strips. */
static int local_change(struct store_obj *obj, const struct attr *attr, unsigned int what)
{
	const struct timespec omit = { .tv_nsec = UTIME_OMIT };
	const struct timespec times[2] = { what & CHANGE_ATIME ? attr->atime : omit,
					   what & CHANGE_MTIME ? attr->mtime : omit };
	int err = what & CHANGE_SIZE ? resize(obj, attr->size) : 0;

	if (!err && (what & (CHANGE_UID | CHANGE_GID)))
		err = result(fchownat(fd_of(obj), "", what & CHANGE_UID ? attr->uid : (uid_t)-1,
				      what & CHANGE_GID ? attr->gid : (gid_t)-1, AT_EMPTY_PATH));
	if (!err && (what & CHANGE_MODE))
		err = result(chmod(path_of(obj).text, attr->mode & ALLPERMS));
	if (!err && (what & CHANGE_TIMES))
		err = result(utimensat(AT_FDCWD, path_of(obj).text, times, 0));
	return err;
}

static ssize_t local_readlink(struct store_obj *obj, char *target, size_t size)
{
	return size_result(readlinkat(fd_of(obj), "", target, size));
}

/* @fd is the entry, or -1 if that is still to be opened. */
static int visit_entry(struct store_obj *dir, const char *name, int fd, store_visit_t *visit,
		       void *context)
{
	autoclose int own = fd < 0 ? open_beneath(fd_of(dir), name) : -1;
	struct local_obj obj = { { &local_ops, 1 }, .fd = fd < 0 ? own : fd };
	struct attr attr = { 0 };
	int err = obj.fd < 0 ? obj.fd : local_stat(&obj.base, &attr);

	/* Removed meanwhile, or a mount point, which is no part of the layer. */
	if (err == -ENOENT || err == -EXDEV)
		return 0;
	return err ?: visit(context, name, &obj.base, &attr);
}

/* Returns how many names it has read. */
static int read_names(DIR *stream, char names[BATCH_SIZE][NAME_MAX + 1])
{
	int count = 0;

	while (count < BATCH_SIZE) {
		const struct dirent *entry;

		errno = 0;
		entry = readdir(stream);
		if (!entry)
			return errno ? -errno : count;
		if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
		    !memccpy(names[count++], entry->d_name, 0, NAME_MAX + 1))
			return -ENAMETOOLONG;
	}
	return count;
}

/* Opening is what reads an inode from the disk, so the entries are opened together. */
static int visit_some(struct store_obj *dir, DIR *stream, struct batch *batch, store_visit_t *visit,
		      void *context, bool *more)
{
	char names[BATCH_SIZE][NAME_MAX + 1];
	struct batch_call calls[BATCH_SIZE];
	int count = read_names(stream, names), err = 0;
	size_t opened = 0;

	if (count < 0)
		return count;
	*more = count == BATCH_SIZE;
	for (int i = 0; i < count; i++)
		calls[i] = (struct batch_call){ BATCH_OPEN, fd_of(dir), names[i], .how = &beneath };
	batch_run(batch, calls, count);
	for (int i = 0; !err && i < count; i++)
		if (calls[i].result >= 0)
			err = visit_entry(dir, names[i], calls[i].result, visit, context);
	for (int i = 0; i < count; i++) {
		int fd = calls[i].result;

		if (fd >= 0) {
			calls[opened++] = (struct batch_call){ BATCH_CLOSE, .fd = fd };
			*names[i] = 0;
		}
	}
	batch_run(batch, calls, opened);
	/* The batch itself may be what left no descriptor for these. */
	for (int i = 0; !err && i < count; i++)
		if (*names[i])
			err = visit_entry(dir, names[i], -1, visit, context);
	return err;
}

static int open_stream(struct store_obj *dir, DIR **stream)
{
	int fd = reopen(dir, O_RDONLY | O_DIRECTORY);

	if (fd < 0)
		return fd;
	*stream = fdopendir(fd);
	if (!*stream)
		close(fd);
	return *stream ? 0 : -ENOMEM;
}

static int local_list(struct store_obj *dir, store_visit_t *visit, void *context)
{
	autobatch struct batch batch = { 0 };
	DIR *stream = NULL;
	int err = open_stream(dir, &stream);

	if (!stream)
		return err;
	for (bool more = true; !err && more;)
		err = visit_some(dir, stream, &batch, visit, context, &more);
	closedir(stream);
	return err;
}

static int local_list_names(struct store_obj *dir, store_visit_name_t *visit, void *context)
{
	char names[BATCH_SIZE][NAME_MAX + 1];
	DIR *stream = NULL;
	int err = open_stream(dir, &stream);

	if (!stream)
		return err;
	for (int count = BATCH_SIZE; !err && count == BATCH_SIZE;) {
		count = read_names(stream, names);
		if (count < 0)
			err = count;
		for (int i = 0; !err && i < count; i++)
			err = visit(context, names[i]);
	}
	closedir(stream);
	return err;
}

static int local_create(struct store_obj *dir, const char *name, const struct attr *attr,
			const char *target, struct store_obj **out)
{
	bool as_other = can_act_as_others && (attr->uid != own_uid || attr->gid != own_gid);
	int err;

	/* These two change the calling thread alone. */
	if (as_other) {
		setfsgid(attr->gid);
		setfsuid(attr->uid);
	}
	if (S_ISDIR(attr->mode))
		err = result(mkdirat(fd_of(dir), name, attr->mode & ALLPERMS));
	else if (S_ISLNK(attr->mode))
		err = result(symlinkat(target, fd_of(dir), name));
	else
		err = result(mknodat(fd_of(dir), name, attr->mode, attr->rdev));
	if (as_other) {
		setfsuid(own_uid);
		setfsgid(own_gid);
	}
	if (err)
		return err;

	err = local_walk(dir, name, out);
	if (err)
		unlinkat(fd_of(dir), name, S_ISDIR(attr->mode) ? AT_REMOVEDIR : 0);
	return err;
}

static int local_link(struct store_obj *obj, struct store_obj *dir, const char *name)
{
	return result(linkat(AT_FDCWD, path_of(obj).text, fd_of(dir), name, AT_SYMLINK_FOLLOW));
}

static int local_remove(struct store_obj *dir, const char *name, bool is_dir)
{
	return result(unlinkat(fd_of(dir), name, is_dir ? AT_REMOVEDIR : 0));
}

static int local_rename(struct store_obj *from_dir, const char *from, struct store_obj *to_dir,
			const char *to)
{
	return result(renameat(fd_of(from_dir), from, fd_of(to_dir), to));
}

static ssize_t local_getxattr(struct store_obj *obj, const char *name, void *value, size_t size)
{
	return size_result(getxattr(path_of(obj).text, name, value, size));
}

static ssize_t local_listxattr(struct store_obj *obj, char *names, size_t size)
{
	return size_result(listxattr(path_of(obj).text, names, size));
}

static int local_setxattr(struct store_obj *obj, const char *name, const void *value, size_t size,
			  int flags)
{
	struct proc_path path = path_of(obj);
	int err = result(setxattr(path.text, name, value, size, flags));
	mode_t mode;

	if (err == -EACCES && lend_rights(obj, &mode)) {
		err = result(setxattr(path.text, name, value, size, flags));
		chmod(path.text, mode);
	}
	return err;
}

static int local_removexattr(struct store_obj *obj, const char *name)
{
	struct proc_path path = path_of(obj);
	int err = result(removexattr(path.text, name));
	mode_t mode;

	if (err == -EACCES && lend_rights(obj, &mode)) {
		err = result(removexattr(path.text, name));
		chmod(path.text, mode);
	}
	return err;
}

static int local_open_file(struct store_obj *obj, bool writable, struct store_file **out)
{
	const atomic_bool *is_regular = &container_of(obj, struct local_obj, base)->is_regular;
	autoclose int fd = -1;
	struct attr attr = { 0 };
	int err = *is_regular ? 0 : local_stat(obj, &attr);

	/* Opening a FIFO or a device has effects, and a layer may have changed under its mount. */
	if (err || !*is_regular)
		return err ?: -EIO;
	fd = reopen(obj, writable ? O_RDWR : O_RDONLY);
	if (fd < 0)
		return fd;
	*out = malloc(sizeof(**out));
	if (!*out)
		return -ENOMEM;
	**out = (struct store_file){ &local_ops, take_fd(&fd) };
	return 0;
}

static int local_close(struct store_file *file)
{
	int err = result(close(file->fd));

	free(file);
	return err;
}

static int local_file_stat(struct store_file *file, struct attr *attr)
{
	return stat_fd(file->fd, attr);
}

static ssize_t local_read(struct store_file *file, void *buffer, size_t size, uint64_t offset)
{
	return size_result(pread(file->fd, buffer, size, (off_t)offset));
}

static ssize_t local_write(struct store_file *file, const void *buffer, size_t size,
			   uint64_t offset)
{
	without_root_reserve();
	return size_result(pwrite(file->fd, buffer, size, (off_t)offset));
}

/* As memcpy(), but by way of the kernel, so that a fault in @to is an error and not a signal. */
static int copy_through_pipe(char *to, const char *from, size_t size)
{
	autoclose int reader = -1, writer = -1;
	int ends[2];

	if (pipe2(ends, O_NONBLOCK | O_CLOEXEC))
		return -errno;
	reader = ends[0];
	writer = ends[1];
	for (size_t at = 0; at < size;) {
		ssize_t piece = write(writer, from + at, size - at);

		if (piece < 0)
			return -errno;
		/* A fault does not tell its cause, and this is the usual one. */
		if (read(reader, to + at, piece) != piece)
			return -ENOSPC;
		at += piece;
	}
	return 0;
}

/* Only a write through a mapping keeps them. */
static int local_write_quietly(struct store_file *file, const void *buffer, size_t size,
			       uint64_t offset)
{
	size_t skip = offset % getpagesize();
	char *pages = mmap(NULL, skip + size, PROT_READ | PROT_WRITE, MAP_SHARED, file->fd,
			   (off_t)(offset - skip));
	int err;

	if (pages == MAP_FAILED)
		return -errno;
	without_root_reserve();
	err = copy_through_pipe(pages + skip, buffer, size);
	munmap(pages, skip + size);
	return err;
}

static int local_allocate(struct store_file *file, int mode, uint64_t offset, uint64_t length)
{
	without_root_reserve();
	return result(fallocate(file->fd, mode, (off_t)offset, (off_t)length));
}

static int64_t local_seek(struct store_file *file, uint64_t offset, int whence)
{
	return size_result(lseek(file->fd, (off_t)offset, whence));
}

static int local_fsync(struct store_file *file, bool data_only)
{
	return result(data_only ? fdatasync(file->fd) : fsync(file->fd));
}

static int local_sync_dir(struct store_obj *dir)
{
	autoclose int fd = reopen(dir, O_RDONLY | O_DIRECTORY);

	return fd < 0 ? fd : result(fsync(fd));
}

/* A descriptor hears of the losses since it was opened, also those that another has reported. */
static int local_sync_all(struct store_obj *dir)
{
	autoclose int fd = -1;
	int err = result(syncfs(fd_of(dir)));

	/* Only a layer's root has one that is not O_PATH. */
	if (err != -EBADF)
		return err;
	fd = reopen(dir, O_RDONLY | O_DIRECTORY);
	return fd < 0 ? fd : result(syncfs(fd));
}

static int local_statfs(struct store_obj *dir, struct statvfs *st)
{
	return result(fstatvfs(fd_of(dir), st));
}

static int local_lock(struct store_obj *root, int operation)
{
	return result(flock(fd_of(root), operation | LOCK_NB));
}

static const struct store_ops local_ops = {
	.traits = { .has_fds = true, .has_flock = true, .replaces_links = true },
	.free = local_free,
	.walk = local_walk,
	.stat = local_stat,
	.change = local_change,
	.readlink = local_readlink,
	.list = local_list,
	.list_names = local_list_names,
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
};
