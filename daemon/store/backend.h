/* SPDX-License-Identifier: Apache-2.0 */
/* What a kind of store implements. store.h, names.h and locker.h describe the calls. */
#ifndef STORE_BACKEND_H
#define STORE_BACKEND_H

#include <stdatomic.h>
#include <sys/file.h>

#include "store/locker.h"
#include "store/names.h"

struct store_obj {
	const struct store_ops *ops;
	atomic_uint refs;
};

struct store_file {
	const struct store_ops *ops;
	int fd;
};

struct store_locker {
	struct store_obj *obj;
	bool is_flock;
	struct store_file *file; /* NULL for a flock in CephFS, and if it was adopted */
	int fd; /* libcephfs's or the kernel's, if there is no @file */
};

/* For flock(), from a type of fcntl(). */
static inline int flock_operation(int type)
{
	if (type == F_UNLCK)
		return LOCK_UN | LOCK_NB;
	return (type == F_RDLCK ? LOCK_SH : LOCK_EX) | LOCK_NB;
}

struct store_ops {
	struct store_traits traits;
	bool is_stacked; /* on another store, where its files' bytes are counted */

	void (*free)(struct store_obj *obj);
	int (*walk)(struct store_obj *dir, const char *path, struct store_obj **out);
	int (*parent)(struct store_obj *dir, struct store_obj **out); /* optional */
	int (*find)(struct store_obj *near, uint64_t ino, struct store_obj **out); /* optional */
	int (*last_change)(struct store_obj *dir, struct timespec *time); /* optional */
	int (*stat)(struct store_obj *obj, struct attr *attr);
	int (*stat_rights)(struct store_obj *obj, struct attr *attr); /* optional */
	int (*change)(struct store_obj *obj, const struct attr *attr, unsigned int what);
	ssize_t (*readlink)(struct store_obj *obj, char *target, size_t size);
	int (*list)(struct store_obj *dir, store_visit_t *visit, void *context);
	/* optional */
	int (*list_names)(struct store_obj *dir, store_visit_name_t *visit, void *context);

	int (*create)(struct store_obj *dir, const char *name, const struct attr *attr,
		      const char *target, struct store_obj **out);
	int (*link)(struct store_obj *obj, struct store_obj *dir, const char *name);
	int (*remove)(struct store_obj *dir, const char *name, bool is_dir);
	/* @flags is 0 unless it has_rename_flags. */
	int (*rename)(struct store_obj *from_dir, const char *from, struct store_obj *to_dir,
		      const char *to, unsigned int flags);
	void (*refresh_name)(struct store_obj *dir, const char *name); /* optional */
	void (*refresh)(struct store_obj *dir); /* optional */
	bool (*can_rename)(struct store_obj *from_dir, struct store_obj *to_dir); /* optional */
	/* Both or neither */
	bool (*same_layout)(struct store_obj *first, struct store_obj *second);
	int (*inherit_layout)(struct store_obj *file, struct store_obj *made_in,
			      struct store_obj *bound_for);

	ssize_t (*getxattr)(struct store_obj *obj, const char *name, void *value, size_t size);
	ssize_t (*listxattr)(struct store_obj *obj, char *names, size_t size);
	int (*setxattr)(struct store_obj *obj, const char *name, const void *value, size_t size,
			int flags);
	int (*removexattr)(struct store_obj *obj, const char *name);

	/* optional */
	bool (*recall)(struct store_obj *dir, const char *path, void *buffer, size_t size);
	int (*open)(struct store_obj *obj, bool writable, struct store_file **out);
	int (*open_uncached)(struct store_obj *obj, struct store_file **out); /* optional */
	int (*open_unbuffered)(struct store_obj *obj, struct store_file **out); /* optional */
	int (*close)(struct store_file *file);
	int (*file_stat)(struct store_file *file, struct attr *attr);
	/* These two may be short. */
	ssize_t (*read)(struct store_file *file, void *buffer, size_t size, uint64_t offset);
	ssize_t (*write)(struct store_file *file, const void *buffer, size_t size, uint64_t offset);
	int (*write_quietly)(struct store_file *file, const void *buffer, size_t size,
			     uint64_t offset);
	int (*allocate)(struct store_file *file, int mode, uint64_t offset, uint64_t length);
	int64_t (*seek)(struct store_file *file, uint64_t offset, int whence);
	int (*fsync)(struct store_file *file, bool data_only);

	int (*barrier)(struct store_obj *obj); /* optional */
	int (*sync_dir)(struct store_obj *dir);
	int (*sync_all)(struct store_obj *dir);
	/* Both or neither */
	void (*suspend_quotas)(struct store_obj *obj);
	void (*resume_quotas)(struct store_obj *obj);
	/* optional */
	int (*allowance)(struct store_obj *dir, struct store_obj *exempt,
			 struct store_allowance *out);
	bool (*can_set_btime)(struct store_obj *obj);
	int (*statfs)(struct store_obj *dir, struct statvfs *st);
	int (*lock)(struct store_obj *root, int operation); /* optional */
	const char *(*address)(struct store_obj *obj); /* optional */

	/* The rest are for a store that can hold a volume or an image store. */
	int (*read_names)(struct store_obj *dir, uint64_t offset, struct store_names *names);
	int (*locker_open)(struct store_locker *locker, const char *path);
	void (*locker_close)(struct store_locker *locker); /* of one that has no file */
	int (*locker_set)(struct store_locker *locker, struct flock lock);
	int (*locker_test)(struct store_locker *locker, struct flock *lock);
};

#endif
