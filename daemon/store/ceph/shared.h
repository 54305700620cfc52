/* SPDX-License-Identifier: Apache-2.0 */
/* The CephFS half of store/shared.h, which describes the calls. */
#ifndef STORE_CEPH_SHARED_H
#define STORE_CEPH_SHARED_H

#include "store/shared.h"

struct store_locker {
	struct store_obj *obj;
	bool is_flock;
	struct store_file *file; /* NULL for a flock in CephFS */
	int ceph_fd; /* of that */
};

int cephfs_open_flock(struct store_locker *locker, const char *path);
void cephfs_close_flock(struct store_locker *locker);
int cephfs_flock(struct store_locker *locker, int operation);
int cephfs_set_range(struct store_locker *locker, struct flock lock);
int cephfs_test_range(struct store_locker *locker, struct flock *lock);
int cephfs_find(struct store_obj *near, uint64_t ino, struct store_obj **out);
void cephfs_recall_name(struct store_obj *dir, const char *name);

#endif
