/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The backing stores of layers and volumes, a local filesystem or CephFS, behind one interface.
 *
 * No call follows a symbolic link, leaves the directory that it starts from, or checks
 * permissions. Functions return a negative errno value on failure.
 */
#ifndef STORE_STORE_H
#define STORE_STORE_H

#include <errno.h>
#include <limits.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/types.h>
#include <time.h>

#include "base/cleanup.h"

/* Trees that are walked by recursion may be this deep. Deeper ones give ELOOP. */
#define STORE_MAX_DEPTH 2048
#define STORE_ADDRESS_SIZE 160
#define STORE_HIDDEN_PREFIX ".tenantfs-deleted-"
#define STORE_HIDDEN_DIGITS 16

/* A counted reference to an inode, which stays good across renames. */
struct store_obj;
struct store_file;

#define autoput cleanup(store_put_scoped)
#define autoclose_file cleanup(store_close_scoped)

struct attr {
	uint64_t dev; /* on CephFS, the snapshot */
	uint64_t ino;
	uint64_t size;
	uint64_t blocks;
	uint64_t rdev;
	uint32_t mode;
	uint32_t nlink;
	uint32_t uid;
	uint32_t gid;
	struct timespec atime, mtime, ctime;
	struct timespec btime; /* zero if unknown */
	uint64_t version; /* counts changes, where the store does */
};

/* A temporary name, which a volume does not show: that prefix and so many hex digits. */
struct hidden_name {
	char text[sizeof(STORE_HIDDEN_PREFIX) + STORE_HIDDEN_DIGITS];
};

enum {
	CHANGE_MODE = 1 << 0,
	CHANGE_UID = 1 << 1,
	CHANGE_GID = 1 << 2,
	CHANGE_SIZE = 1 << 3,
	CHANGE_ATIME = 1 << 4, /* either time may be UTIME_NOW */
	CHANGE_MTIME = 1 << 5,
	CHANGE_BTIME = 1 << 6, /* see store_can_set_btime() */
	CHANGE_TIMES = CHANGE_ATIME | CHANGE_MTIME,
};

/* What a store can do. */
struct store_traits {
	bool is_slow; /* a call may cross the network, so caching and parallel calls pay */
	bool buffers_writes; /* in this process, so what is not synced dies with it */
	bool keeps_order; /* a crash that keeps a change keeps all earlier ones, of data too */
	bool has_fds; /* its objects are files that this host's kernel can be given */
	bool has_flock; /* store_lock() works, and ends with its process */
	bool has_rename_flags; /* store_rename_with() takes those of renameat2() */
	bool is_cephfs; /* for what is CephFS's own: its numbers, layouts, quotas and sessions */
	bool replaces_links; /* store_rename() may replace a file that has other names */
};

enum store_resource {
	STORE_BYTES,
	STORE_INODES,
	STORE_RESOURCES
};

/* How much more a directory may take. */
struct store_allowance {
	/* Within its quotas: below 0 past one, and infinite with none. */
	double left[STORE_RESOURCES];
	uint64_t file_size; /* the largest */
};

struct store_counters {
	uint64_t read_bytes;
	uint64_t write_bytes;
};

/* Of all stores in this process. */
struct store_counters store_counters(void);
struct store_traits store_traits(const struct store_obj *obj);

struct store_obj *store_get(struct store_obj *obj);
void store_put(struct store_obj *obj);

/* @path is relative, has no "." or "..", and may be empty or longer than PATH_MAX. */
int store_walk(struct store_obj *dir, const char *path, struct store_obj **out);
/* The one call that does leave @dir. -ENOENT at the top, and -EOPNOTSUPP in a local store. */
int store_parent(struct store_obj *dir, struct store_obj **out);
/* An object by its number, in the store of @near. Only CephFS can, and not always: -ESTALE. */
int store_find(struct store_obj *near, uint64_t ino, struct store_obj **out);
/* The latest ctime at or below @dir, which may lag by seconds. Zero if the store does not know. */
int store_last_change(struct store_obj *dir, struct timespec *time);
int store_stat(struct store_obj *obj, struct attr *attr);
/* The same, but only the mode and the owners need be up to date. */
int store_stat_rights(struct store_obj *obj, struct attr *attr);
int store_change(struct store_obj *obj, const struct attr *attr, unsigned int what);
/* The target is not terminated. */
ssize_t store_readlink(struct store_obj *obj, char *target, size_t size);
/* The same with a NUL after it. It returns 0, not the length. */
int store_read_target(struct store_obj *obj, char target[PATH_MAX]);

/*
 * Leaves out "." and "..". A result other than 0 ends the listing and is returned. No reference to
 * @obj may outlast the visit.
 */
typedef int store_visit_t(void *context, const char *name, struct store_obj *obj,
			  const struct attr *attr);
int store_list(struct store_obj *dir, store_visit_t *visit, void *context);
/* The same for the names alone. -EOPNOTSUPP in a store where that is no cheaper. */
typedef int store_visit_name_t(void *context, const char *name);
int store_list_names(struct store_obj *dir, store_visit_name_t *visit, void *context);

struct hidden_name hidden_name_of(uint64_t number);
struct hidden_name hidden_name_random(void);

/* In one step, with the mode, owner and device number of @attr. @out may be NULL. */
int store_create(struct store_obj *dir, const char *name, const struct attr *attr,
		 const char *target, struct store_obj **out);
int store_link(struct store_obj *obj, struct store_obj *dir, const char *name);
int store_remove(struct store_obj *dir, const char *name, bool is_dir);
/* Remove @name, and all that is below it. */
int store_remove_tree(struct store_obj *dir, const char *name);
int store_rename(struct store_obj *from_dir, const char *from, struct store_obj *to_dir,
		 const char *to);
/* With the flags of renameat2(). Any of them gives -EINVAL unless the store has_rename_flags. */
int store_rename_with(struct store_obj *from_dir, const char *from, struct store_obj *to_dir,
		      const char *to, unsigned int flags);
/* Make a file's @name known again, which a rename over another of its names has hidden. */
void store_refresh_name(struct store_obj *dir, const char *name);
/* A directory's time and link count may be stale after a rename out of it, until this. */
void store_refresh(struct store_obj *dir);
/* False if a quota lies between the two directories. */
bool store_can_rename(struct store_obj *from_dir, struct store_obj *to_dir);
/* Whether new files in the two directories would get the same pool, namespace and striping. */
bool store_same_layout(struct store_obj *first, struct store_obj *second);
/* Give a new, empty file the layout that it would have got in the directory @bound_for. */
int store_inherit_layout(struct store_obj *file, struct store_obj *made_in,
			 struct store_obj *bound_for);

ssize_t store_getxattr(struct store_obj *obj, const char *name, void *value, size_t size);
int store_setxattr(struct store_obj *obj, const char *name, const void *value, size_t size,
		   int flags);
int store_removexattr(struct store_obj *obj, const char *name);
/* These allocate, unless the result is empty. The value gets an uncounted NUL after it. */
ssize_t store_load_xattr(struct store_obj *obj, const char *name, char **value);
ssize_t store_load_xattr_names(struct store_obj *obj, char **names);

/* The first @size bytes of the file at @path, if they are known without opening it. */
bool store_recall(struct store_obj *dir, const char *path, void *buffer, size_t size);
int store_open(struct store_obj *obj, bool writable, struct store_file **out);
/* For reading, by a caller that keeps what it reads. CephFS's client then keeps no copy. */
int store_open_uncached(struct store_obj *obj, struct store_file **out);
/*
 * For reading and writing past the client's cache. A write within the file's length is safe when it
 * returns, after one trip to the OSDs. A new length is not safe before a sync. Only CephFS can.
 */
int store_open_unbuffered(struct store_obj *obj, struct store_file **out);
/* May report the failure of an earlier write. */
int store_close(struct store_file *file);
int store_file_stat(struct store_file *file, struct attr *attr);
/* Short only at the end of the file. */
ssize_t store_read(struct store_file *file, void *buffer, size_t size, uint64_t offset);
/* Short only if the rest met an error. */
ssize_t store_write(struct store_file *file, const void *buffer, size_t size, uint64_t offset);
int store_write_all(struct store_file *file, const void *buffer, size_t size, uint64_t offset);
/* The same within the file's size, but it keeps set-id bits and capabilities. It is slower. */
int store_write_quietly(struct store_file *file, const void *buffer, size_t size, uint64_t offset);
int store_allocate(struct store_file *file, int mode, uint64_t offset, uint64_t length);
/* SEEK_DATA or SEEK_HOLE. */
int64_t store_seek(struct store_file *file, uint64_t offset, int whence);
/* Where the data or the hole at @offset ends, or else @end. Past the file's end is a hole. */
int64_t store_extent(struct store_file *file, uint64_t offset, uint64_t end, bool *is_data);
int store_fsync(struct store_file *file, bool data_only);
/* No crash keeps a later change without what was written so far. It may have to sync. */
int store_order_writes(struct store_file *file, bool data_only);
/* The file's descriptor, or -1 unless the store has_fds. */
int store_fd(struct store_file *file);

/* After a crash, no later operation is kept without the attribute changes made to @obj so far. */
int store_barrier(struct store_obj *obj);
int store_sync_dir(struct store_obj *dir);
/* 0 proves that all changes made before the call are safe. A lost write is reported once. */
int store_sync_all(struct store_obj *dir);
/*
 * CephFS enforces a quota late, and in the client. So it may refuse a second time what it has
 * already accepted, and a replay has to go past it. Calls nest, and bind all users of the client.
 */
void store_suspend_quotas(struct store_obj *obj);
void store_resume_quotas(struct store_obj *obj);
/* What is below @exempt, unless that is NULL, is not counted. Only CephFS can. */
int store_allowance(struct store_obj *dir, struct store_obj *exempt, struct store_allowance *out);
/* Whether all who read an object afterwards would see the effect of a CHANGE_BTIME. */
bool store_can_set_btime(struct store_obj *obj);
int store_statfs(struct store_obj *dir, struct statvfs *st);
/* flock() that does not wait, on a layer's root in a store that has_flock. */
int store_lock(struct store_obj *root, int operation);
/* What CephFS knows this client by, as one word. Empty for a local store. */
const char *store_address(struct store_obj *obj);

/* Whether setting an xattr failed because it does not fit. */
static inline bool store_is_no_room(int err)
{
	return err == -ENOSPC || err == -E2BIG || err == -ERANGE;
}

static inline void store_put_scoped(struct store_obj **obj)
{
	store_put(*obj);
}

static inline void store_close_scoped(struct store_file **file)
{
	if (*file)
		store_close(*file);
}

/* Tells an object from others, also from a later one with its number. It has at most 60 bits. */
uint64_t attr_identity(const struct attr *attr);

static inline struct stat attr_to_stat(const struct attr *attr)
{
	return (struct stat){
		.st_ino = attr->ino,
		.st_mode = attr->mode,
		.st_nlink = attr->nlink,
		.st_uid = attr->uid,
		.st_gid = attr->gid,
		.st_rdev = attr->rdev,
		.st_size = (off_t)attr->size,
		.st_blksize = 4096,
		.st_blocks = (blkcnt_t)attr->blocks,
		.st_atim = attr->atime,
		.st_mtim = attr->mtime,
		.st_ctim = attr->ctime,
	};
}

#endif
