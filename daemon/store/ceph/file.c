// SPDX-License-Identifier: Apache-2.0
/* File contents in CephFS. */
#include "store/ceph/client.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/param.h>

static int open_file(struct store_obj *obj, int flags, struct store_file **out)
{
	autofree struct cephfs_file *file = malloc(sizeof(*file));
	struct Fh *witness = NULL;
	struct ceph_statx stx;
	int err;

	if (!file)
		return -ENOMEM;
	/* Opening a directory as a file can hang, and a layer may have changed under its mount. */
	err = ceph_ll_getattr(ON(obj), &stx, 0, AT_STATX_DONT_SYNC, AS_ROOT(obj));
	if (err || !S_ISREG(stx.stx_mode))
		return err ?: -EIO;
	cephfs_charge();
	err = ASK_MDS(obj, ceph_ll_open(ON(obj), flags, &file->handle, AS_ROOT(obj)));
	if (err)
		return err;
	if (flags & O_RDWR)
		err = ASK_MDS(obj, ceph_ll_open(ON(obj), O_RDWR, &witness, AS_ROOT(obj)));
	if (err) {
		ceph_ll_close(cephfs_obj(obj)->client->mount, file->handle);
		return err;
	}
	file->witness = witness;
	file->round = 0;
	file->base = (struct store_file){ &cephfs_ops, -1 };
	file->obj = store_get(obj);
	*out = &take(&file)->base;
	return 0;
}

int cephfs_open_file(struct store_obj *obj, bool writable, struct store_file **out)
{
	return open_file(obj, writable ? O_RDWR : O_RDONLY, out);
}

/* The client then bypasses its object cache and its read-ahead, and asks for no alignment. */
int cephfs_open_uncached(struct store_obj *obj, struct store_file **out)
{
	return open_file(obj, O_RDONLY | O_DIRECT, out);
}

int cephfs_close(struct store_file *file)
{
	struct Fh *witness = file_of(file)->witness;
	int err = witness ? ASK_MDS(file_of(file)->obj, ceph_ll_close(MOUNT_OF(file), witness)) : 0;

	err = ASK_MDS(file_of(file)->obj, ceph_ll_close(THROUGH(file))) ?: err;
	store_put(file_of(file)->obj);
	free(file_of(file));
	return err;
}

int cephfs_file_stat(struct store_file *file, struct attr *attr)
{
	return store_stat(file_of(file)->obj, attr);
}

ssize_t cephfs_read(struct store_file *file, void *buffer, size_t size, uint64_t offset)
{
	ssize_t done;

	cephfs_charge();
	done = ASK_OSDS(file_of(file)->obj,
			ceph_ll_read(THROUGH(file), (int64_t)offset, size, buffer));
	/* Afterwards, since a small file gives far less than was asked for. */
	throttle_take(THROTTLE_BYTES, MAX(done, 0));
	/* An eviction during the read drops dirty data, and the OSDs have older bytes or none. */
	return done < 0 ? done : cephfs_vouch(cephfs_obj(file_of(file)->obj)->client) ?: done;
}

ssize_t cephfs_write(struct store_file *file, const void *buffer, size_t size, uint64_t offset)
{
	ssize_t done;

	cephfs_charge();
	throttle_take(THROTTLE_BYTES, size);
	done = ASK_OSDS(file_of(file)->obj,
			ceph_ll_write(THROUGH(file), (int64_t)offset, size, buffer));
	if (done > 0)
		cephfs_watch(file);
	return done;
}

/* A write may clear the set-id bits. The client buffers that, so they are back before it shows. */
int cephfs_write_quietly(struct store_file *file, const void *buffer, size_t size, uint64_t offset)
{
	struct store_obj *obj = file_of(file)->obj;
	struct attr before, after;
	ssize_t done;
	int err = store_stat(obj, &before);

	if (err)
		return err;
	done = cephfs_write(file, buffer, size, offset);
	err = store_stat(obj, &after);
	if (err || after.mode != before.mode)
		err = store_change(obj, &before, CHANGE_MODE);
	return done < 0 ? (int)done : (size_t)done < size ? -EIO : err;
}

/* CephFS can punch a hole but reserves nothing, so allocating sets only the size and the time. */
int cephfs_allocate(struct store_file *file, int mode, uint64_t offset, uint64_t length)
{
	struct store_obj *obj = file_of(file)->obj;
	struct attr attr;
	bool grows;
	int err;

	if (mode & ~(FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE))
		return -EOPNOTSUPP;
	err = store_stat(obj, &attr);
	if (!err && (mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE)) && offset < attr.size) {
		cephfs_charge();
		err = ASK_OSDS(file_of(file)->obj,
			       ceph_ll_fallocate(
				       THROUGH(file), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
				       (int64_t)offset, (int64_t)MIN(length, attr.size - offset)));
	}
	if (err)
		return err;
	grows = !(mode & FALLOC_FL_KEEP_SIZE) && offset + length > attr.size;
	attr.size = offset + length;
	attr.mtime.tv_nsec = UTIME_NOW;
	return store_change(obj, &attr, CHANGE_MTIME | (grows ? CHANGE_SIZE : 0));
}

/* The MDS does not know where the holes are. */
int64_t cephfs_seek(struct store_file *file, uint64_t offset, int whence)
{
	struct attr attr;
	int err = store_stat(file_of(file)->obj, &attr);

	if (err || offset >= attr.size)
		return err ?: -ENXIO;
	return (int64_t)(whence == SEEK_DATA ? offset : attr.size);
}

/*
 * When a pool fills, the client drops the dirty data of all its files. Only closing a handle that
 * was open then tells of that, so each writable file has a spare one to close.
 */
static int take_loss(struct store_file *file)
{
	struct store_obj *obj = file_of(file)->obj;
	struct Fh *fresh, *spare;
	int err;

	if (!file_of(file)->witness)
		return 0;
	err = ASK_MDS(obj, ceph_ll_open(ON(obj), O_RDWR, &fresh, AS_ROOT(obj)));
	if (err)
		return err;
	spare = atomic_exchange(&file_of(file)->witness, fresh);
	return ASK_MDS(obj, ceph_ll_close(MOUNT_OF(file), spare));
}

int cephfs_fsync(struct store_file *file, bool data_only)
{
	int err;

	/* A data-only sync would leave the new size with the client. */
	(void)data_only;
	cephfs_charge();
	err = ASK_OSDS(file_of(file)->obj, ceph_ll_fsync(THROUGH(file), 0));
	err = take_loss(file) ?: err;
	/* fsync may succeed after an eviction, and does not wait for a size that is on its way. */
	return err ?: cephfs_confirm(cephfs_obj(file_of(file)->obj)->client);
}
