// SPDX-License-Identifier: Apache-2.0
/* Locks in CephFS. */
#include "store/ceph/client.h"

#define CLIENT_OF(obj) cephfs_obj(obj)->client

/* The MDS tells owners apart by their client and this number. */
static uint64_t owner_of(const struct store_locker *locker)
{
	return (uintptr_t)locker;
}

static int open_flock(struct store_locker *locker, const char *path)
{
	struct ceph_mount_info *mount = CLIENT_OF(locker->obj)->mount;
	struct ceph_statx wanted, found;
	int err = cephfs_peek(locker->obj, &wanted);
	int flags;

	cephfs_charge();
	/* Checked first as well, since opening a directory as a file can hang. */
	err = err ?: ASK_MDS(locker->obj, ceph_statx(mount, path, &found, CEPH_STATX_INO, 0));
	if (err)
		return err == -ENOENT || err == -ENOTDIR ? -ESTALE : err;
	if (found.stx_ino != wanted.stx_ino)
		return -ESTALE;
	flags = S_ISDIR(wanted.stx_mode) ? O_DIRECTORY : O_RDONLY;
	locker->fd = ASK_MDS(locker->obj, ceph_open(mount, path, flags, 0));
	if (locker->fd < 0)
		return locker->fd == -ENOENT ? -ESTALE : locker->fd;
	err = ceph_fstatx(mount, locker->fd, &found, CEPH_STATX_INO, AT_STATX_DONT_SYNC);
	if (!err && found.stx_ino == wanted.stx_ino)
		return 0;
	cephfs_locker_close(locker);
	return err ?: -ESTALE;
}

int cephfs_locker_open(struct store_locker *locker, const char *path)
{
	/* Unlike Linux, CephFS gives a write lock on a range through a read-only file. */
	return locker->is_flock ? open_flock(locker, path) :
				  store_open(locker->obj, false, &locker->file);
}

void cephfs_locker_close(struct store_locker *locker)
{
	ASK_MDS_ONCE(locker->obj, ceph_close(CLIENT_OF(locker->obj)->mount, locker->fd));
}

int cephfs_locker_set(struct store_locker *locker, struct flock lock)
{
	struct store_obj *obj = locker->obj;
	uint64_t owner = owner_of(locker);

	cephfs_charge();
	if (locker->is_flock)
		return ASK_MDS(obj, ceph_flock(CLIENT_OF(obj)->mount, locker->fd,
					       flock_operation(lock.l_type), owner));
	return ASK_MDS(obj, ceph_ll_setlk(THROUGH(locker->file), &lock, owner, false));
}

int cephfs_locker_test(struct store_locker *locker, struct flock *lock)
{
	cephfs_charge();
	return ASK_MDS(locker->obj, ceph_ll_getlk(THROUGH(locker->file), lock, owner_of(locker)));
}

struct store_mutex {
	struct store_obj *dir;
	struct Fh *handle;
};

/* A lock on one byte of the directory, above those by which session.c marks its clients. */
int store_mutex_lock(struct store_obj *dir, uint64_t key, struct store_mutex **out)
{
	struct flock lock = { .l_type = F_WRLCK,
			      .l_start = (off_t)(1ULL << 62 | key % (1ULL << 61)),
			      .l_len = 1 };
	autofree struct store_mutex *mutex = malloc(sizeof(*mutex));
	int err;

	if (!mutex)
		return -ENOMEM;
	cephfs_charge();
	err = ASK_MDS(dir, ceph_ll_open(ON(dir), O_DIRECTORY, &mutex->handle, AS_ROOT(dir)));
	if (err)
		return err;
	err = ASK_MDS(dir, ceph_ll_setlk(CLIENT_OF(dir)->mount, mutex->handle, &lock,
					 (uintptr_t)mutex, true));
	if (err) {
		ceph_ll_close(CLIENT_OF(dir)->mount, mutex->handle);
		return err;
	}
	mutex->dir = store_get(dir);
	*out = take(&mutex);
	return 0;
}

void store_mutex_unlock(struct store_mutex **mutex)
{
	autofree struct store_mutex *held = take(mutex);

	if (!held)
		return;
	ASK_MDS_ONCE(held->dir, ceph_ll_close(CLIENT_OF(held->dir)->mount, held->handle));
	store_put(held->dir);
}
