/* SPDX-License-Identifier: Apache-2.0 */
/* The CephFS half of store/locker.h and store/names.h, which describe the calls. */
#ifndef STORE_CEPH_LOCKER_H
#define STORE_CEPH_LOCKER_H

#include "store/names.h"
#include "store/locker.h"

struct store_locker {
	struct store_obj *obj;
	bool is_flock;
	struct store_file *file; /* NULL for a flock in CephFS, and if it was adopted */
	int fd; /* libcephfs's or the kernel's, if there is no @file */
};

int cephfs_open_flock(struct store_locker *locker, const char *path);
void cephfs_close_flock(struct store_locker *locker);
int cephfs_flock(struct store_locker *locker, int operation);
int cephfs_set_range(struct store_locker *locker, struct flock lock);
int cephfs_test_range(struct store_locker *locker, struct flock *lock);
int cephfs_find(struct store_obj *near, uint64_t ino, struct store_obj **out);
void cephfs_recall_name(struct store_obj *dir, const char *name);
int cephfs_read_names(struct store_obj *dir, uint64_t offset, struct store_names *names);

#endif
