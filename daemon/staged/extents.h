/* SPDX-License-Identifier: Apache-2.0 */
/* The ranges of a file that one batch has written, and where their bytes are. */
#ifndef STAGED_EXTENTS_H
#define STAGED_EXTENTS_H

#include <stddef.h>
#include <stdint.h>

enum extent_kind {
	EXTENT_LOGGED, /* in the spool of records */
	EXTENT_BULK, /* in the spool of bulk data until it is shipped, and then in the file itself */
	EXTENT_HOLE
};

struct extent {
	uint64_t start, end;
	uint64_t source; /* the position of its first byte in its spool */
	enum extent_kind kind;
};

/* In order, and none overlaps another. It starts zeroed. */
struct extents {
	struct extent *items;
	size_t count, capacity;
};

/* It replaces whatever it overlaps. */
int extents_add(struct extents *extents, struct extent extent);
/* Drop everything from @offset on. */
void extents_cut(struct extents *extents, uint64_t offset);
/* The index of the first that ends after @offset, or their count. */
size_t extents_find(const struct extents *extents, uint64_t offset);

#endif
