// SPDX-License-Identifier: Apache-2.0
/* File contents in CephFS. */
#include <fcntl.h>
#include <sys/param.h>

#include "store/ceph/tracker.h"

#define PUNCH (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE)

/* Unless it is open already, or another thread gets there first. */
static int open_handle(struct store_file *file, struct Fh *_Atomic *slot, int flags)
{
	struct store_obj *obj = file_of(file)->obj;
	struct Fh *handle, *none = NULL;
	int err;

	if (*slot)
		return 0;
	err = ASK_MDS(obj, ceph_ll_open(ON(obj), flags, &handle, AS_ROOT(obj)));
	if (!err && !atomic_compare_exchange_strong(slot, &none, handle))
		ceph_ll_close(MOUNT_OF(file), handle);
	return err;
}

static int open_reader(struct store_file *file)
{
	int flags = O_RDONLY | (file_of(file)->is_unbuffered ? O_DIRECT : 0);

	return cephfs_handle(file) ? 0 : open_handle(file, &file_of(file)->reader, flags);
}

static int open_writer(struct store_file *file)
{
	int err;

	if (!file_of(file)->is_writable)
		return -EBADF;
	if (file_of(file)->is_unbuffered)
		return 0;
	err = open_handle(file, &file_of(file)->writer, O_RDWR);
	return err ?: open_handle(file, &file_of(file)->loss_probe, O_RDWR);
}

static int open_file(struct store_obj *obj, int flags, struct store_file **out)
{
	autoclose_file struct store_file *opened = NULL;
	struct cephfs_file *file;
	struct ceph_statx stx;
	int err;

	/* Opening a directory as a file can hang, and a layer may have changed under its mount. */
	err = cephfs_peek(obj, &stx);
	if (err)
		return err;
	if (!S_ISREG(stx.stx_mode))
		return -EIO;
	file = malloc(sizeof(*file));
	if (!file)
		return -ENOMEM;
	*file = (struct cephfs_file){ .base = { &cephfs_ops, -1 },
				      .obj = store_get(obj),
				      .is_writable = flags & O_RDWR,
				      .is_unbuffered = flags & O_DIRECT };
	opened = &file->base;
	touched_add_file(opened);
	cephfs_charge();
	/*
	 * When a client dies, the MDS raises the mtime of each file that it had open for writing to
	 * that of the file's data. A union may ask for a writable file only to read it, so there
	 * that waits. Its readers come and go anyway.
	 */
	if (file->is_writable && file->is_unbuffered)
		err = open_handle(opened, &file->writer, flags);
	else if (!tracker_is_for(obj, CEPHFS_UNION))
		err = file->is_writable ? open_writer(opened) : open_reader(opened);
	if (!err)
		*out = take(&opened);
	return err;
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

int cephfs_open_unbuffered(struct store_obj *obj, struct store_file **out)
{
	return open_file(obj, O_RDWR | O_DIRECT, out);
}

static int close_handle(struct store_file *file, struct Fh *handle)
{
	return handle ? ASK_MDS_ONCE(file_of(file)->obj, ceph_ll_close(MOUNT_OF(file), handle)) : 0;
}

int cephfs_close(struct store_file *file)
{
	struct store_obj *obj = file_of(file)->obj;
	int err;

	touched_remove_file(file);
	cephfs_unwatch(file);
	err = close_handle(file, file_of(file)->loss_probe);
	err = close_handle(file, file_of(file)->reader) ?: err;
	err = close_handle(file, file_of(file)->writer) ?: err;
	store_put(obj);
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
	touched_begin_read(file);
	done = open_reader(file) ?:
		       ASK_OSDS(file_of(file)->obj,
				ceph_ll_read(THROUGH(file), (int64_t)offset, size, buffer));
	touched_end_read(file);
	/* Afterwards, since a small file gives far less than was asked for. */
	throttle_take(THROTTLE_BYTES, MAX(done, 0));
	if (done < 0)
		return done;
	/* An eviction during the read drops dirty data, and the OSDs have older bytes or none. */
	return cephfs_check_session(cephfs_obj(file_of(file)->obj)->client) ?: done;
}

/* The OSDs refuse a blocklisted client, but know nothing of a session that has merely ended. */
static ssize_t write_unbuffered(struct store_file *file, const void *buffer, size_t size,
				uint64_t offset)
{
	struct store_obj *obj = file_of(file)->obj;
	ssize_t done = ASK_OSDS(obj, ceph_ll_write(THROUGH(file), (int64_t)offset, size, buffer));

	return done < 0 ? done : cephfs_check_session(cephfs_obj(obj)->client) ?: done;
}

ssize_t cephfs_write(struct store_file *file, const void *buffer, size_t size, uint64_t offset)
{
	ssize_t done = open_writer(file);

	if (done)
		return done;
	cephfs_charge();
	throttle_take(THROTTLE_BYTES, size);
	if (file_of(file)->is_unbuffered)
		return write_unbuffered(file, buffer, size, offset);
	/* Opening the watch later would send the new size, and fsync would not wait for it. */
	cephfs_watch(file);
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
	if (done < 0)
		return (int)done;
	return (size_t)done < size ? -EIO : err;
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
	err = open_writer(file) ?: store_stat(obj, &attr);
	if (!err && (mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE)) && offset < attr.size) {
		int64_t hole = (int64_t)MIN(length, attr.size - offset);

		cephfs_charge();
		err = ASK_OSDS(obj, ceph_ll_fallocate(THROUGH(file), PUNCH, (int64_t)offset, hole));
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

	if (err)
		return err;
	if (offset >= attr.size)
		return -ENXIO;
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

	if (!file_of(file)->loss_probe)
		return 0;
	err = ASK_MDS(obj, ceph_ll_open(ON(obj), O_RDWR, &fresh, AS_ROOT(obj)));
	if (err)
		return err;
	spare = atomic_exchange(&file_of(file)->loss_probe, fresh);
	return ASK_MDS_ONCE(obj, ceph_ll_close(MOUNT_OF(file), spare));
}

/* A question about a lock goes to the file's own rank, and waits for no other client. */
static int confirm_rank(struct store_file *file)
{
	struct store_obj *obj = file_of(file)->obj;
	struct flock lock = { .l_type = F_RDLCK };

	if (cephfs_obj(obj)->client->has_one_rank)
		return 0;
	return open_reader(file) ?: ASK_MDS(obj, ceph_ll_getlk(THROUGH(file), &lock, 0));
}

int cephfs_fsync(struct store_file *file, bool data_only)
{
	struct store_obj *obj = file_of(file)->obj;
	/*
	 * A data-only sync leaves a new size with the client. But if that dies, the MDS finds the
	 * size from the data. In a union nobody looks earlier.
	 */
	bool skips_mds =
		data_only && tracker_is_for(obj, CEPHFS_UNION) && cephfs_obj(obj)->is_settled;
	int err;

	/* Beforehand, so that a change made meanwhile takes them back. */
	file_of(file)->is_synced = cephfs_obj(obj)->is_settled = true;
	cephfs_charge();
	touched_begin_read(file);
	err = ASK_OSDS(obj, cephfs_handle(file) ? ceph_ll_fsync(THROUGH(file), skips_mds) :
						  ceph_ll_sync_inode(ON(obj), 0));
	err = take_loss(file) ?: err;
	if (err)
		file_of(file)->is_synced = cephfs_obj(obj)->is_settled = false;
	/* fsync may succeed after an eviction, and does not wait for a size that is on its way. */
	err = err ?: confirm_rank(file);
	touched_end_read(file);
	if (err)
		return err;
	return skips_mds ? cephfs_check_session(cephfs_obj(obj)->client) : tracker_sync(obj);
}
