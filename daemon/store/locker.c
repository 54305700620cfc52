// SPDX-License-Identifier: Apache-2.0
/* The calls of shared.h on local directories, and the choice between those and CephFS. */
#include "store/ceph/locker.h"

#include <stdio.h>
#include <sys/file.h>
#include <sys/uio.h>
#include <xxhash.h>

#include "host/quota.h"
#include "store/backend.h"
#include "store/local/local.h"

static bool is_cephfs(const struct store_obj *obj)
{
	return store_traits(obj).is_cephfs;
}

static int open_locker(struct store_locker *locker, const char *path)
{
	if (is_cephfs(locker->obj) && locker->is_flock)
		return cephfs_open_flock(locker, path);
	/* Linux wants a writable file for a write lock on a range. CephFS does not. */
	if (!is_cephfs(locker->obj) && !locker->is_flock &&
	    !store_open(locker->obj, true, &locker->file))
		return 0;
	return store_open(locker->obj, false, &locker->file);
}

static int locker_new(struct store_obj *obj, bool is_flock, const char *path,
		      struct store_locker **out)
{
	autofree struct store_locker *locker = malloc(sizeof(*locker));
	int err;

	if (!locker)
		return -ENOMEM;
	*locker = (struct store_locker){ .obj = obj, .is_flock = is_flock };
	err = open_locker(locker, path);
	if (err)
		return err;
	store_get(obj);
	*out = take(&locker);
	return 0;
}

int store_locker_for_ranges(struct store_obj *obj, struct store_locker **out)
{
	return locker_new(obj, false, NULL, out);
}

int store_locker_for_flock(struct store_obj *obj, const char *path, struct store_locker **out)
{
	return locker_new(obj, true, path, out);
}

int store_locker_adopt(struct store_obj *near, bool is_flock, int fd, struct store_locker **out)
{
	*out = malloc(sizeof(**out));
	if (!*out) {
		close(fd);
		return -ENOMEM;
	}
	**out = (struct store_locker){ .obj = store_get(near), .is_flock = is_flock, .fd = fd };
	return 0;
}

void store_locker_free(struct store_locker *locker)
{
	if (!locker)
		return;
	if (locker->file)
		store_close(locker->file);
	else if (is_cephfs(locker->obj))
		cephfs_close_flock(locker);
	else
		close(locker->fd);
	store_put(locker->obj);
	free(locker);
}

int store_locker_fd(const struct store_locker *locker)
{
	if (is_cephfs(locker->obj))
		return -1;
	return locker->file ? store_fd(locker->file) : locker->fd;
}

static int set_flock(struct store_locker *locker, int type)
{
	int operation = (type == F_UNLCK ? LOCK_UN : type == F_RDLCK ? LOCK_SH : LOCK_EX) | LOCK_NB;

	if (is_cephfs(locker->obj))
		return cephfs_flock(locker, operation);
	return flock(store_locker_fd(locker), operation) ? -errno : 0;
}

/* Locks of an open file description, since all of a process's own would have one owner. */
static int control_range(struct store_locker *locker, int command, struct flock *lock)
{
	lock->l_pid = 0;
	return fcntl(store_locker_fd(locker), command, lock) ? -errno : 0;
}

int store_locker_set(struct store_locker *locker, const struct flock *lock)
{
	struct flock copy = *lock;

	if (locker->is_flock)
		return set_flock(locker, lock->l_type);
	return is_cephfs(locker->obj) ? cephfs_set_range(locker, copy) :
					control_range(locker, F_OFD_SETLK, &copy);
}

int store_locker_test(struct store_locker *locker, struct flock *lock)
{
	return is_cephfs(locker->obj) ? cephfs_test_range(locker, lock) :
					control_range(locker, F_OFD_GETLK, lock);
}

uint64_t attr_identity(const struct attr *attr)
{
	const uint64_t fields[] = { attr->ino, attr->btime.tv_sec, attr->btime.tv_nsec };

	return XXH3_64bits(fields, sizeof(fields)) >> 4;
}

int store_find(struct store_obj *near, uint64_t ino, struct store_obj **out)
{
	return is_cephfs(near) ? cephfs_find(near, ino, out) : -ESTALE;
}

void store_recall_name(struct store_obj *dir, const char *name)
{
	if (is_cephfs(dir))
		cephfs_recall_name(dir, name);
}

int store_rename_with(struct store_obj *from_dir, const char *from, struct store_obj *to_dir,
		      const char *to, unsigned int flags)
{
	if (!flags)
		return store_rename(from_dir, from, to_dir, to);
	if (is_cephfs(from_dir))
		return -EINVAL;
	return renameat2(local_fd(from_dir), from, local_fd(to_dir), to, flags) ? -errno : 0;
}

static ssize_t write_at_end(struct store_file *file, const void *buffer, size_t size,
			    uint64_t offset)
{
	without_root_reserve();
	ssize_t done =
		pwritev2(file->fd, &(struct iovec){ (void *)buffer, size }, 1, -1, RWF_APPEND);

	(void)offset;
	return done < 0 ? -errno : done;
}

/* By way of store_write(), which counts the bytes. */
ssize_t store_append(int fd, const void *buffer, size_t size)
{
	static const struct store_ops appending = { .write = write_at_end };

	return store_write(&(struct store_file){ .ops = &appending, .fd = fd }, buffer, size, 0);
}
