/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What the upper layer holds in a directory that is being listed. It is read once and then follows
 * each change, so a reader that keeps starting over does not pay for the whole directory each time.
 */
#ifndef UNION_LISTING_H
#define UNION_LISTING_H

#include <bsd/sys/tree.h>

#include "union/node.h"

struct listing;

/* A name that the upper layer shows. */
struct listed_name {
	RB_ENTRY(listed_name) link;
	const char *text;
	uint64_t hash;
	bool is_inspected; /* until then the rest is not known, and it may be a whiteout */
	uint64_t upper_ino;
	uint64_t ino; /* as users see it, unless its node says otherwise */
	mode_t type;
};

#define autoput_listing cleanup(listing_put)

/* One mount's listings. NULL for want of memory. */
struct listings *listings_new(void);
void listings_free(struct listings *listings);

/*
 * Under tree_lock, for a directory that has a copy, and whose part in the image has been read. The listing is up to date, and locked until
 * listing_put(), which must be called whatever the result.
 */
int listing_get(struct node *dir, struct listing **out);
void listing_put(struct listing **listing);
/* Its reader has come to the end, so it is kept only if reading it again would cost much more. */
void listing_finish(struct listing *listing);
/* Under tree_lock: what the upper layer has at @name may differ by the time that is released. */
void listing_note_change(struct node *dir, const char *name);

/*
 * In the order of the hashes: the first name past the hash @offset, and the one after @name. They
 * are inspected, or NULL at the end.
 */
int listing_seek(struct listing *listing, uint64_t offset, struct listed_name **out);
int listing_next(struct listing *listing, struct listed_name **name);
/* Of the image's names in that directory, the first from @index on that the upper layer leaves. */
uint32_t listing_skip_covered(struct listing *listing, uint32_t index);

#endif
