/* SPDX-License-Identifier: Apache-2.0 */
/* What the files of the local store share. */
#ifndef STORE_LOCAL_INTERNAL_H
#define STORE_LOCAL_INTERNAL_H

#include "store/backend.h"
#include "store/local/local.h"

/* These two take what a system call returns. */
static inline int result(int status)
{
	return status < 0 ? -errno : status;
}

static inline ssize_t size_result(ssize_t size)
{
	return size < 0 ? -errno : size;
}

/* local.c. A descriptor for @obj with the @flags of open(). */
int local_open_fd(struct store_obj *obj, int flags);

/* list.c */
int local_list(struct store_obj *dir, store_visit_t *visit, void *context);
int local_list_names(struct store_obj *dir, store_visit_name_t *visit, void *context);
int local_read_names(struct store_obj *dir, uint64_t offset, struct store_names *names);

/* file.c. It takes @fd, also on failure. @dev is that of its filesystem, or 0 if unknown. */
int local_file_new(const struct store_ops *ops, int fd, uint64_t dev, struct store_file **out);
int local_close(struct store_file *file);
ssize_t local_read(struct store_file *file, void *buffer, size_t size, uint64_t offset);
ssize_t local_write(struct store_file *file, const void *buffer, size_t size, uint64_t offset);
int local_write_quietly(struct store_file *file, const void *buffer, size_t size, uint64_t offset);
int local_allocate(struct store_file *file, int mode, uint64_t offset, uint64_t length);
int64_t local_seek(struct store_file *file, uint64_t offset, int whence);
int local_fsync(struct store_file *file, bool data_only);
int local_locker_open(struct store_locker *locker, const char *path);
void local_locker_close(struct store_locker *locker);
int local_locker_set(struct store_locker *locker, struct flock lock);
int local_locker_test(struct store_locker *locker, struct flock *lock);

#endif
