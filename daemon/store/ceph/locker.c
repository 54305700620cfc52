// SPDX-License-Identifier: Apache-2.0
/* Locks in CephFS, and finding what has lost its name. */
#include "store/ceph/locker.h"

#include "store/ceph/client.h"

#define CLIENT_OF(obj) cephfs_obj(obj)->client

/* The MDS tells owners apart by their client and this number. */
static uint64_t owner_of(const struct store_locker *locker)
{
	return (uintptr_t)locker;
}

int cephfs_open_flock(struct store_locker *locker, const char *path)
{
	struct ceph_mount_info *mount = CLIENT_OF(locker->obj)->mount;
	struct ceph_statx wanted, found;
	int err = ceph_ll_getattr(ON(locker->obj), &wanted, 0, AT_STATX_DONT_SYNC,
				  AS_ROOT(locker->obj));

	cephfs_charge();
	/* Checked first as well, since opening a directory as a file can hang. */
	err = err ?: ASK_MDS(locker->obj, ceph_statx(mount, path, &found, CEPH_STATX_INO, 0));
	if (err || found.stx_ino != wanted.stx_ino)
		return !err || err == -ENOENT || err == -ENOTDIR ? -ESTALE : err;
	locker->fd = ASK_MDS(
		locker->obj,
		ceph_open(mount, path, S_ISDIR(wanted.stx_mode) ? O_DIRECTORY : O_RDONLY, 0));
	if (locker->fd < 0)
		return locker->fd == -ENOENT ? -ESTALE : locker->fd;
	err = ceph_fstatx(mount, locker->fd, &found, CEPH_STATX_INO, AT_STATX_DONT_SYNC);
	if (!err && found.stx_ino == wanted.stx_ino)
		return 0;
	cephfs_close_flock(locker);
	return err ?: -ESTALE;
}

void cephfs_close_flock(struct store_locker *locker)
{
	ASK_MDS(locker->obj, ceph_close(CLIENT_OF(locker->obj)->mount, locker->fd));
}

int cephfs_flock(struct store_locker *locker, int operation)
{
	cephfs_charge();
	return ASK_MDS(locker->obj, ceph_flock(CLIENT_OF(locker->obj)->mount, locker->fd, operation,
					       owner_of(locker)));
}

int cephfs_set_range(struct store_locker *locker, struct flock lock)
{
	cephfs_charge();
	return ASK_MDS(locker->obj,
		       ceph_ll_setlk(THROUGH(locker->file), &lock, owner_of(locker), false));
}

int cephfs_test_range(struct store_locker *locker, struct flock *lock)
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
	ASK_MDS(held->dir, ceph_ll_close(CLIENT_OF(held->dir)->mount, held->handle));
	store_put(held->dir);
}

static __thread const char *lent_name;

void store_lend_name(const char *name)
{
	lent_name = name;
}

const char *store_lent_name(void)
{
	return lent_name;
}

int cephfs_find(struct store_obj *near, uint64_t ino, struct store_obj **out)
{
	struct Inode *inode;
	int err;

	cephfs_charge();
	err = ASK_MDS(near, ceph_ll_lookup_inode(CLIENT_OF(near)->mount, (struct inodeno_t){ ino },
						 &inode));
	return err ?: cephfs_wrap(near, inode, out);
}

/* The client trusts its note that the name is missing. Only to create it does it ask the MDS. */
void cephfs_recall_name(struct store_obj *dir, const char *name)
{
	struct ceph_statx stx;
	struct Inode *inode;
	struct Fh *handle;

	cephfs_charge();
	if (ASK_MDS(dir, ceph_ll_create(ON(dir), name, S_IFREG, O_RDONLY | O_CREAT, &inode, &handle,
					&stx, 0, 0, AS_ROOT(dir))))
		return;
	ceph_ll_close(CLIENT_OF(dir)->mount, handle);
	ceph_ll_put(CLIENT_OF(dir)->mount, inode);
}
