/* SPDX-License-Identifier: Apache-2.0 */
/* Locks that bind every client of a store. */
#ifndef STORE_LOCKER_H
#define STORE_LOCKER_H

#include <fcntl.h>

#include "store/store.h"

/* One owner's locks of one kind on one file. They conflict with those of every other locker. */
struct store_locker;

/* For the locks of fcntl(). */
int store_locker_for_ranges(struct store_obj *obj, struct store_locker **out);
/*
 * For those of flock(), which libcephfs takes only on what it has opened by name. So CephFS
 * needs the @path of @obj from its client's top, and gives -ESTALE if that leads elsewhere.
 */
int store_locker_for_flock(struct store_obj *obj, const char *path, struct store_locker **out);
/* With the locks that @fd has, in the local store of @near. It takes @fd, also on failure. */
int store_locker_adopt(struct store_obj *near, bool is_flock, int fd, struct store_locker **out);
/* It releases the locks, and accepts NULL. */
void store_locker_free(struct store_locker *locker);
/* The descriptor that has the locks, or -1 unless the store has_fds. It stays the locker's. */
int store_locker_fd(const struct store_locker *locker);
/* It does not wait, but gives -EAGAIN. A flock has no range. */
int store_locker_set(struct store_locker *locker, const struct flock *lock);
/* As F_GETLK. */
int store_locker_test(struct store_locker *locker, struct flock *lock);

/*
 * A lock by which daemons take turns at what CephFS cannot do in one step. Users' locks
 * never meet it, and it ends with its client's session. Taking it waits.
 */
struct store_mutex;

#define autounlock cleanup(store_mutex_unlock)

int store_mutex_lock(struct store_obj *dir, uint64_t key, struct store_mutex **out);
/* *@mutex may be NULL, and becomes that. */
void store_mutex_unlock(struct store_mutex **mutex);

#endif
