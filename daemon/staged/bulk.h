/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Bulk data goes straight to its file in CephFS, and the log only names it. That is safe ahead of
 * the applier because it lies past the file's frontier, where no other state has data.
 */
#ifndef STAGED_BULK_H
#define STAGED_BULK_H

#include "staged/record.h"
#include "staged/state.h"

/* Bulk data costs a few round trips for each file, so one must first have grown by this much. */
#define BULK_THRESHOLD (1ULL << 20)
#define BULK_MAX_WRITE (1U << 20)
/* One round of shipping takes about this much of it. */
#define BULK_ROUND_BYTES (20ULL << 20)

#define autoclose_bulk cleanup(bulk_free_scoped)

/* The files that one round writes to. No call needs a lock. */
struct bulk;

struct bulk *bulk_new(struct staged *store);
/* @bulk may be NULL. */
void bulk_free(struct bulk *bulk);
/* @item is an ITEM_BULK that has not been shipped. They come in order. */
int bulk_write(struct bulk *bulk, const struct item *item);
int bulk_sync(struct bulk *bulk);

/*
 * Begin the next round, which has these records, on a thread of its own. That keeps the network
 * busy while this one waits for its answers. Each ITEM_STREAM before them must have been shipped.
 * NULL if it cannot be done.
 */
struct bulk *bulk_begin_ahead(struct staged *store, const char *records, size_t size);
/* Before any other call, and before the records are freed. */
int bulk_await(struct bulk *bulk);

static inline void bulk_free_scoped(struct bulk **bulk)
{
	bulk_free(*bulk);
}

#endif
