// SPDX-License-Identifier: Apache-2.0
/* Requests about locks. The kernel sends them only for a tree that keeps locks. */
#include <fcntl.h>
#include <sys/file.h>

#include "fuse/ops.h"

static struct tree_lock lock_of(const struct fuse_file_info *file, const struct flock *range)
{
	return (struct tree_lock){
		.owner = file->lock_owner,
		.start = range->l_start,
		.end = range->l_len ? range->l_start + (range->l_len - 1) : INT64_MAX,
		.type = range->l_type,
		.pid = range->l_pid,
	};
}

static void op_getlk(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file,
		     struct flock *range)
{
	struct tree_lock lock = lock_of(file, range);
	int err = CALL(req, test_lock, FILE_OF(id, file), &lock);

	if (err) {
		fuse_reply_err(req, -err);
		return;
	}
	range->l_type = (short)lock.type;
	range->l_start = (off_t)lock.start;
	range->l_len = lock.end == INT64_MAX ? 0 : (off_t)(lock.end - lock.start + 1);
	range->l_pid = lock.pid;
	fuse_reply_lock(req, range);
}

static bool is_interrupted(void *req)
{
	return fuse_req_interrupted(req);
}

static void finish(void *req, int err)
{
	fuse_reply_err(req, -err);
}

static void op_setlk(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file,
		     struct flock *range, int waits)
{
	struct tree_lock lock = lock_of(file, range);

	CALL(req, set_lock, FILE_OF(id, file), &lock,
	     &(struct tree_waiter){ is_interrupted, finish, req, waits });
}

static void op_flock(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file, int operation)
{
	struct tree_lock lock = {
		.owner = file->lock_owner,
		.end = INT64_MAX,
		.type = operation & LOCK_EX ? F_WRLCK : F_RDLCK,
		.is_flock = true,
	};

	if (operation & LOCK_UN)
		lock.type = F_UNLCK;
	CALL(req, set_lock, FILE_OF(id, file), &lock,
	     &(struct tree_waiter){ is_interrupted, finish, req, !(operation & LOCK_NB) });
}

void ops_add_locks(struct fuse_lowlevel_ops *ops)
{
	ops->getlk = op_getlk;
	ops->setlk = op_setlk;
	ops->flock = op_flock;
}
