/* SPDX-License-Identifier: Apache-2.0 */
/* The staged store's side of store/backend.h. */
#ifndef STAGED_OPS_H
#define STAGED_OPS_H

#include "staged/view.h"
#include "store/backend.h"

struct staged_obj {
	struct store_obj base;
	struct inode *inode; /* held */
};

extern const struct store_ops staged_ops;

static inline struct inode *inode_of(struct store_obj *obj)
{
	return container_of(obj, struct staged_obj, base)->inode;
}

static inline struct timespec staged_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return now;
}

/* ops.c. Under staged.lock. It takes a hold of its own, and @obj is from malloc(). */
struct store_obj *staged_wrap(struct staged_obj *obj, struct inode *inode);
int staged_stat(struct store_obj *obj, struct attr *attr);
int staged_sync(struct store_obj *obj);

/* ops_names.c */
int staged_create(struct store_obj *dir, const char *name, const struct attr *attr,
		  const char *target, struct store_obj **out);
int staged_link(struct store_obj *obj, struct store_obj *dir, const char *name);
int staged_remove(struct store_obj *dir, const char *name, bool is_dir);
int staged_rename(struct store_obj *from_dir, const char *from, struct store_obj *to_dir,
		  const char *to, unsigned int flags);

/* ops_attrs.c */
int staged_change(struct store_obj *obj, const struct attr *attr, unsigned int what);
int staged_inherit_layout(struct store_obj *file, struct store_obj *made_in,
			  struct store_obj *bound_for);
ssize_t staged_getxattr(struct store_obj *obj, const char *name, void *value, size_t size);
ssize_t staged_listxattr(struct store_obj *obj, char *names, size_t size);
int staged_setxattr(struct store_obj *obj, const char *name, const void *value, size_t size,
		    int flags);
int staged_removexattr(struct store_obj *obj, const char *name);

/* ops_file.c */
int staged_open_file(struct store_obj *obj, bool writable, struct store_file **out);
int staged_close_file(struct store_file *file);
int staged_file_stat(struct store_file *file, struct attr *attr);
ssize_t staged_read(struct store_file *file, void *buffer, size_t size, uint64_t offset);
ssize_t staged_write(struct store_file *file, const void *buffer, size_t size, uint64_t offset);
int staged_write_quietly(struct store_file *file, const void *buffer, size_t size, uint64_t offset);
int staged_allocate(struct store_file *file, int mode, uint64_t offset, uint64_t length);
int64_t staged_seek(struct store_file *file, uint64_t offset, int whence);
int staged_fsync(struct store_file *file, bool data_only);

#endif
