/* SPDX-License-Identifier: Apache-2.0 */
/*
 * When a CephFS client dies, the MDS raises the mtime of each file that it may have been writing to
 * that of the file's data, synced or not. So an mtime that was set after the last write is kept in
 * the ledger, and a successor puts it back: at the file's first use, or else at a checkpoint.
 */
#ifndef TREE_KEPT_MTIME_H
#define TREE_KEPT_MTIME_H

#include <stdatomic.h>

#include "store/store.h"

/* Part of a node's cell in the ledger. */
struct kept_mtime {
	atomic_bool is_set;
	struct timespec time;
};

/* The ids of the nodes whose mtimes a successor has yet to check. It starts zeroed. */
struct mtime_queue {
	uint64_t *ids;
	atomic_size_t left;
};

/* With NULL, a write has just moved it. The caller keeps other setters out. */
void kept_mtime_set(struct kept_mtime *kept, const struct timespec *time);
int kept_mtime_restore(const struct kept_mtime *kept, struct store_obj *obj);

/* Only while taking over, before anything drains the queue. */
int mtime_queue_push(struct mtime_queue *queue, uint64_t id);
/* Take one checkpoint's share of the ids, on any thread. False once none is left. */
bool mtime_queue_drain(struct mtime_queue *queue, void (*use)(void *context, uint64_t id),
		       void *context);
void mtime_queue_free(struct mtime_queue *queue);

#endif
