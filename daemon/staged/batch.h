/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A batch: a run of records, reduced to the difference between the states before and after it.
 * What later records cancel is gone from it. Once it is sealed it does not change, so the applier
 * reads it without a lock. The calls need staged.lock.
 */
#ifndef STAGED_BATCH_H
#define STAGED_BATCH_H

#include "staged/extents.h"
#include "staged/record.h"
#include "staged/view.h"

#define NO_CUT UINT64_MAX

/* What a batch does to one name. */
struct name_change {
	struct dir_entry *entry;
	struct delta *dir, *old, *new; /* the last two may be NULL, and may be the same */
	STAILQ_ENTRY(name_change) link; /* in the batch */
	LIST_ENTRY(name_change) alias; /* among the names of @new */
};

/* What a batch does to one inode. It also has one for each directory on the way to that. */
struct delta {
	struct batch *batch;
	struct inode *inode; /* held */
	STAILQ_ENTRY(delta) link; /* in the batch; a directory comes before what it had in it */
	TAILQ_ENTRY(delta) history; /* staged.lock; in the inode */

	bool is_new;
	/* A name that it had before the batch. A new inode and a root have none. */
	struct delta *origin_dir;
	char *origin_name;
	struct name_change *origin_change; /* if that name changes */
	unsigned int depth; /* of that name */
	LIST_HEAD(, name_change) names; /* the changed ones that lead to it afterwards */

	struct attr old_attr, attr;
	struct xattrs set_xattrs, removed_xattrs;
	struct extents extents;
	uint64_t cut; /* the bytes that it had from here on are gone */
	bool is_streamed; /* by this batch */
	bool has_new_data, has_new_entries;

	bool is_skipped; /* the applier's: a later record, which is durable, deletes it */
};

struct batch {
	TAILQ_ENTRY(batch) link; /* staged.lock */
	uint64_t start, end; /* the second is 0 until it is sealed */
	uint64_t began_at, sealed_at;
	STAILQ_HEAD(, delta) deltas;
	STAILQ_HEAD(, name_change) changes;
	size_t delta_count, record_count;
	struct turnover turnover; /* of the store, when it was sealed */
	bool was_tried; /* the applier's: the tree may have any part of it */
};

/* Take a record, which lies at @position, into the view and the open batch. */
int batch_replay(struct staged *store, const struct log_record *record, uint64_t position);
/* The one that takes new records, or NULL if the last one is sealed. */
struct batch *batch_open(struct staged *store);
/* The inode's delta in the open batch, or NULL. */
struct delta *batch_find_delta(struct inode *inode);
/* Drop the oldest batch. */
void batch_retire(struct staged *store);

static inline bool delta_leaves_origin(const struct delta *delta)
{
	return delta->origin_change && delta->origin_change->new != delta;
}

/* Its next name after @change that it did not have before the batch. Start with NULL. */
static inline struct name_change *delta_next_gain(const struct delta *delta,
						  const struct name_change *change)
{
	struct name_change *next = change ? LIST_NEXT(change, alias) : LIST_FIRST(&delta->names);

	while (next && next->old == delta)
		next = LIST_NEXT(next, alias);
	return next;
}

#endif
