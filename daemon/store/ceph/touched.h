/* SPDX-License-Identifier: Apache-2.0 */
/* What a union has changed since its last store_sync_all(), and the files that it has open. */
#ifndef STORE_CEPH_TOUCHED_H
#define STORE_CEPH_TOUCHED_H

#include "store/ceph/client.h"

struct touch {
	struct store_obj *obj; /* held */
	unsigned int kinds; /* of enum change_kind; set when a sync takes it */
};

struct touches {
	struct touch *items;
	size_t count;
};

/* Order: sync_lock > lock. */
struct touched {
	pthread_mutex_t sync_lock;
	pthread_mutex_t lock; /* never held across I/O */
	pthread_cond_t changed; /* a read has ended, or reads may go on */
	struct touches listed; /* lock */
	bool is_closed; /* lock */
	LIST_HEAD(, cephfs_file) files; /* lock */
	struct touches quiet; /* lock; files that may not be read just now, sorted by inode */
};

#define TOUCHED_INITIALIZER                       \
	{ .sync_lock = PTHREAD_MUTEX_INITIALIZER, \
	  .lock = PTHREAD_MUTEX_INITIALIZER,      \
	  .changed = PTHREAD_COND_INITIALIZER }

/* The next five do nothing outside a union. After a change: */
int touched_add(struct store_obj *obj, unsigned int kinds);
void touched_add_file(struct store_file *file);
void touched_remove_file(struct store_file *file);
/* Around each use of a file's reader, which may be closed at any other time. */
void touched_begin_read(struct store_file *file);
void touched_end_read(struct store_file *file);

/* Make the changes so far safe, with all that the client has buffered. */
int touched_sync(struct touched *touched, struct cephfs *client);
void touched_close(struct touched *touched);

#endif
