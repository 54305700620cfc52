/* SPDX-License-Identifier: Apache-2.0 */
/* What the files of the CephFS store share. */
#ifndef STORE_CEPH_CLIENT_H
#define STORE_CEPH_CLIENT_H

#include <cephfs/libcephfs.h>

#include "base/throttle.h"
#include "store/backend.h"
#include "store/cephfs.h"

#define CEPHFS_CACHES 4

struct cephfs {
	struct ceph_mount_info *mount;
	struct Inode *top; /* the client itself holds it */
	bool is_restricted; /* @top is not the root */
	uint64_t cache_sizes[CEPHFS_CACHES]; /* as configured */
	UserPerm *root;
	char address[STORE_ADDRESS_SIZE];
	atomic_uint refs;
};

struct cephfs_obj {
	struct store_obj base;
	struct cephfs *client;
	struct Inode *inode;
};

struct cephfs_file {
	struct store_file base;
	struct store_obj *obj;
	struct Fh *handle;
	struct Fh *_Atomic witness; /* if it is writable; see take_loss() */
};

extern const struct store_ops cephfs_ops;

static inline struct cephfs_obj *cephfs_obj(struct store_obj *obj)
{
	return container_of(obj, struct cephfs_obj, base);
}

static inline struct cephfs_file *file_of(struct store_file *file)
{
	return container_of(file, struct cephfs_file, base);
}

/* The first two arguments and the last one of most calls. */
#define ON(obj) cephfs_obj(obj)->client->mount, cephfs_obj(obj)->inode
#define AS_ROOT(obj) cephfs_obj(obj)->client->root
#define MOUNT_OF(file) cephfs_obj(file_of(file)->obj)->client->mount
#define THROUGH(file) MOUNT_OF(file), file_of(file)->handle

/* Before each call that may reach the cluster. Reading attributes seldom does, and is left out. */
static inline void cephfs_charge(void)
{
	throttle_take(THROTTLE_OPS, 1);
}

/* inode.c. -ENOENT at the client's top. */
int cephfs_parent(struct store_obj *dir, struct store_obj **out);

/* file.c */
int cephfs_open_file(struct store_obj *obj, bool writable, struct store_file **out);
int cephfs_open_uncached(struct store_obj *obj, struct store_file **out);
int cephfs_close(struct store_file *file);
int cephfs_file_stat(struct store_file *file, struct attr *attr);
ssize_t cephfs_read(struct store_file *file, void *buffer, size_t size, uint64_t offset);
ssize_t cephfs_write(struct store_file *file, const void *buffer, size_t size, uint64_t offset);
int cephfs_write_quietly(struct store_file *file, const void *buffer, size_t size, uint64_t offset);
int cephfs_allocate(struct store_file *file, int mode, uint64_t offset, uint64_t length);
int64_t cephfs_seek(struct store_file *file, uint64_t offset, int whence);
int cephfs_fsync(struct store_file *file, bool data_only);

/* times.c. From a time to what the inode stores, and back. */
#define WIDE_ATIME "trusted.overlay.tenantfs.wide.atime"
#define WIDE_MTIME "trusted.overlay.tenantfs.wide.mtime"
int cephfs_narrow_time(struct store_obj *obj, const char *xattr, struct timespec *time);
int cephfs_widen_time(struct store_obj *obj, const char *xattr, struct timespec *time);

/* quota.c */
int cephfs_statfs(struct store_obj *dir, struct statvfs *st);
bool cephfs_can_rename(struct store_obj *from_dir, struct store_obj *to_dir);

#endif
