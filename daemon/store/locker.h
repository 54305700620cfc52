/* SPDX-License-Identifier: Apache-2.0 */
/* What store.h lacks for a directory that other clients use at the same time. */
#ifndef STORE_LOCKER_H
#define STORE_LOCKER_H

#include <fcntl.h>

#include "store/store.h"

/* One owner's locks of one kind on one file. They conflict with those of every other locker. */
struct store_locker;

/* For the locks of fcntl(). */
int store_locker_for_ranges(struct store_obj *obj, struct store_locker **out);
/*
 * For those of flock(), which libcephfs takes only on what it has opened by name. So a remote store
 * needs the @path of @obj from its client's top, and gives -ESTALE if that leads elsewhere.
 */
int store_locker_for_flock(struct store_obj *obj, const char *path, struct store_locker **out);
/* With the locks that @fd has, in the local store of @near. It takes @fd, also on failure. */
int store_locker_adopt(struct store_obj *near, bool is_flock, int fd, struct store_locker **out);
/* It releases the locks, and accepts NULL. */
void store_locker_free(struct store_locker *locker);
/* The descriptor that has the locks, or -1 on a remote store. It stays the locker's. */
int store_locker_fd(const struct store_locker *locker);
/* It does not wait, but gives -EAGAIN. A flock has no range. */
int store_locker_set(struct store_locker *locker, const struct flock *lock);
/* As F_GETLK. */
int store_locker_test(struct store_locker *locker, struct flock *lock);

/*
 * A lock by which daemons take turns at what a remote store cannot do in one step. Users' locks
 * never meet it, and it ends with its client's session. Taking it waits.
 */
struct store_mutex;

#define autounlock cleanup(store_mutex_unlock)

int store_mutex_lock(struct store_obj *dir, uint64_t key, struct store_mutex **out);
/* *@mutex may be NULL, and becomes that. */
void store_mutex_unlock(struct store_mutex **mutex);

/*
 * Making a name in CephFS may take a temporary one beside it, which a death would leave behind. A
 * caller that can clear that away lends one for this thread's calls, until it lends NULL.
 */
void store_lend_name(const char *name);
/* Or NULL. */
const char *store_lent_name(void);

/* Tells an object from others, also from a later one with its number. It has at most 60 bits. */
uint64_t attr_identity(const struct attr *attr);

/* An object by its number, in the store of @near. Only a remote store can, and not always. */
int store_find(struct store_obj *near, uint64_t ino, struct store_obj **out);
/* Make a file's @name known again, which a rename over another of its names has hidden. */
void store_recall_name(struct store_obj *dir, const char *name);
/* With the flags of renameat2(). A remote store gives -EINVAL. */
int store_rename_with(struct store_obj *from_dir, const char *from, struct store_obj *to_dir,
		      const char *to, unsigned int flags);
/* Write at the end of a local file in one step, which also moves the position of @fd past it. */
ssize_t store_append(int fd, const void *buffer, size_t size);

#endif
