/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What a FUSE session serves: a union or a volume, behind one table of operations.
 *
 * Callers name objects by node id. As the kernel does, they have checked permissions and types.
 * Operations return a negative errno value on failure.
 */
#ifndef TREE_TREE_H
#define TREE_TREE_H

#include <limits.h>

#include "store/store.h"

#define TREE_ROOT_ID 1
/* The timeout, in seconds, of what can change only through the kernel that has cached it. */
#define TREE_FOREVER (365 * 24 * 60 * 60)

/* Errors that only containers have been told of. They outlast the daemon, for tenantctl's sake. */
struct tree_untold {
	_Atomic int loss; /* syncfs() has met it, so sync() or free() will not */
	_Atomic int refusal; /* of a page that was changed through a mapping */
};

struct tree {
	const struct tree_ops *ops;
	const struct tree_post_ops *post_ops; /* see post.h; NULL if no change can be posted */
	unsigned int name_timeout, attr_timeout;
	bool is_shared; /* it changes behind the kernel's back */
	bool is_read_only; /* whatever a remount says */
	bool keeps_atimes; /* reading does not change them */
	bool lists_entries; /* tree_dirent.entry may be set */
	bool strips_setid; /* the kernel leaves all of that to it; see tree/change.h */
	bool knows_handles; /* closing one a second time does nothing */
	bool keeps_flocks, keeps_range_locks; /* those that it does not keep are the kernel's */
	struct tree_untold *untold; /* while it is served */
};

struct tree_caller {
	uid_t uid;
	gid_t gid;
	mode_t umask;
	pid_t pid; /* of its thread, or 0 if the daemon cannot see that */
	/* Set-id bits must go: both with a change or a write, and setgid with an ACL. */
	bool kills_setid;
};

/* Counts as one lookup, to be given back with forget(). A missing name has the id 0. */
struct tree_entry {
	uint64_t id;
	struct attr attr;
};

struct tree_name {
	uint64_t dir;
	const char *name;
};

/* A note that outlives the daemon, by which a repeated request tells what its first attempt did. */
struct tree_retry_note {
	uint64_t value; /* 0 if no predecessor has set it */
	void (*set)(uint64_t value);
};

struct tree_object {
	mode_t mode; /* before the umask */
	dev_t device;
	const char *target;
	/* For a shared tree, if the caller must not take another client's object for its own. */
	const struct tree_retry_note *retry_note;
};

struct tree_dirent {
	const char *name;
	uint64_t ino;
	mode_t type;
	uint64_t next; /* the offset that resumes after this name */
	/* What a lookup would find, if that is known for free. It need not be forgotten. */
	const struct tree_entry *entry;
};

/* A result of false ends the listing. */
typedef bool tree_visit_t(void *context, const struct tree_dirent *dirent);

/* An open file. The handle 0 has no state, and its open may not have been seen. */
struct tree_file {
	uint64_t id, handle;
};

struct tree_opened {
	uint64_t handle;
	int backing_id; /* for passthrough, or 0 */
	bool direct; /* I/O should bypass the page cache */
	bool keeps_pages; /* what the kernel has cached is still good */
	bool needs_flush;
	bool asks_at_mmap; /* see map() */
};

struct tree_write {
	const void *bytes;
	size_t size;
	uint64_t offset;
	int flags; /* as of open(); none for pages that the kernel writes back */
	/* For a tree that chooses the offset: what it noted, if a predecessor had this request. */
	uint64_t retry_note;
	void (*set_retry_note)(uint64_t retry_note);
};

struct tree_lock {
	uint64_t owner;
	uint64_t start, end; /* inclusive; INT64_MAX has no end */
	int type; /* F_RDLCK, F_WRLCK or F_UNLCK */
	pid_t pid;
	bool is_flock;
};

/* A request that may be answered later, from another thread. */
struct tree_waiter {
	bool (*is_interrupted)(void *context);
	void (*finish)(void *context, int err);
	void *context;
	bool is_blocking; /* it waits for as long as there is a conflict */
};

struct tree_ops {
	/* The mount is gone, so the next one should wait for free(). No I/O. */
	void (*retire)(struct tree *tree);
	/* It syncs, and says whether that worked. */
	int (*free)(struct tree *tree);
	int (*sync)(struct tree *tree);
	/* For sync(2). It makes every change durable, but need not wait until others can see it. */
	int (*syncfs)(struct tree *tree);
	/* Make durable what the journal holds, and release that. */
	int (*checkpoint)(struct tree *tree);
	int (*statfs)(struct tree *tree, struct statvfs *st);

	int (*lookup)(struct tree *tree, struct tree_name name, struct tree_entry *entry);
	void (*forget)(struct tree *tree, uint64_t id, uint64_t lookups);
	/* Optional. Whether forgetting it never waits for a cluster, and frees little. */
	bool (*forgets_at_once)(struct tree *tree, uint64_t id);
	int (*list)(struct tree *tree, uint64_t dir, uint64_t offset, tree_visit_t *visit,
		    void *context);
	/* Without a name the file is a temporary one. */
	int (*create)(struct tree *tree, const struct tree_caller *caller, struct tree_name name,
		      const struct tree_object *object, struct tree_entry *entry);
	int (*link)(struct tree *tree, uint64_t id, struct tree_name name,
		    struct tree_entry *entry);
	int (*remove)(struct tree *tree, struct tree_name name, bool is_dir);
	/* @flags are renameat2()'s. @rehomed gets the directories whose ".." changed, or zeros. */
	int (*rename)(struct tree *tree, struct tree_name from, struct tree_name to,
		      unsigned int flags, uint64_t rehomed[2]);
	/* For a shared tree, in which RENAME_NOREPLACE may take several steps. */
	int (*rename_noreplace)(struct tree *tree, struct tree_name from, struct tree_name to,
				struct tree_retry_note retry_note);

	int (*getattr)(struct tree *tree, uint64_t id, struct attr *attr);
	/* Optional. Whether its attributes may change without the kernel's knowledge. */
	bool (*changes_unseen)(struct tree *tree, uint64_t id);
	/* @what has CHANGE_* flags. @attr becomes the result. Only ftruncate() has a handle. */
	int (*setattr)(struct tree *tree, const struct tree_caller *caller, struct tree_file file,
		       struct attr *attr, unsigned int what);
	int (*readlink)(struct tree *tree, uint64_t id, char target[PATH_MAX]);
	/* These two allocate, unless the result is empty. */
	ssize_t (*getxattr)(struct tree *tree, uint64_t id, const char *name, char **value);
	ssize_t (*listxattr)(struct tree *tree, uint64_t id, char **names);
	int (*setxattr)(struct tree *tree, const struct tree_caller *caller, uint64_t id,
			const char *name, const void *value, size_t size, int flags);
	int (*removexattr)(struct tree *tree, uint64_t id, const char *name);

	int (*open)(struct tree *tree, uint64_t id, int flags, struct tree_opened *opened);
	/* At each close() by the @owner of range locks. */
	int (*flush)(struct tree *tree, struct tree_file file, uint64_t owner);
	/* @flock_owner is 0 unless the file has had a flock. */
	void (*close)(struct tree *tree, struct tree_file file, uint64_t flock_owner);
	/* Optional. Whether closing that handle never waits for a cluster. */
	bool (*closes_at_once)(uint64_t handle);
	/* For an open that asks. Returns the backing id to map in the file's place, or 0. */
	int (*map)(struct tree *tree, uint64_t id, bool is_shared);
	ssize_t (*read)(struct tree *tree, struct tree_file file, void *buffer, size_t size,
			uint64_t offset);
	ssize_t (*write)(struct tree *tree, const struct tree_caller *caller, struct tree_file file,
			 const struct tree_write *write);
	int (*allocate)(struct tree *tree, struct tree_file file, int mode, uint64_t offset,
			uint64_t length);
	/* SEEK_DATA or SEEK_HOLE. */
	int64_t (*seek)(struct tree *tree, struct tree_file file, uint64_t offset, int whence);
	/* Of a file or a directory. */
	int (*fsync)(struct tree *tree, struct tree_file file, bool data_only);

	/* The rest are only for a tree that keeps locks. @lock becomes a conflict, or F_UNLCK. */
	int (*test_lock)(struct tree *tree, struct tree_file file, struct tree_lock *lock);
	/* It finishes @waiter, now or later. */
	void (*set_lock)(struct tree *tree, struct tree_file file, const struct tree_lock *lock,
			 const struct tree_waiter *waiter);
	/* Finish the waiters that have been interrupted, though the store stalls. No I/O. */
	void (*finish_interrupted)(struct tree *tree);
	/* Finish every waiter. No request is in progress, and none will come. */
	void (*finish_waiters)(struct tree *tree);
};

/* For the trees themselves, in tree.c */

/* List "." and "..", or what follows @offset of them. False if @visit has ended the listing. */
bool tree_visit_dots(uint64_t offset, uint64_t ino, uint64_t parent_ino, tree_visit_t *visit,
		     void *context);
/* False if users do not see the xattr. Else @shown gets their name for it, which is no longer. */
typedef bool tree_decode_xattr_t(const char *stored, char shown[XATTR_NAME_MAX + 1]);
/* Rewrite a list of xattrs in place. Returns its new length, or @length if that is an error. */
ssize_t tree_decode_xattr_names(char *names, ssize_t length, tree_decode_xattr_t *decode);
/* @err, except that removing a missing ACL succeeds. */
int tree_removexattr_result(const char *name, int err);

#endif
