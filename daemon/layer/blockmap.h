/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A set of a file's blocks, in two levels. A unit of 128 blocks costs one bit while it has all or
 * none of them, and is split into a bit for each block only in between. The set only ever grows.
 */
#ifndef LAYER_BLOCKMAP_H
#define LAYER_BLOCKMAP_H

#include <stddef.h>
#include <stdint.h>

#define BLOCKMAP_BLOCK_SIZE 4096ULL
#define BLOCKMAP_UNIT_BLOCKS 128
#define BLOCKMAP_MAX_BLOCKS (1ULL << 32)
/* The longest line of the text form, with its newline. */
#define BLOCKMAP_ITEM_MAX 42

/* A zeroed one may be destroyed. */
struct blockmap {
	struct blockmap_group **groups;
	size_t group_count;
	/* A bit for each group that exists, so a sparse map is quick to go through. */
	uint64_t *used;
	uint64_t items; /* no fewer than its text has */
	uint64_t parsed; /* blocks in the ranges that were parsed */
};

/* An empty set, with room for the first @blocks blocks at least. Others are never in it. */
int blockmap_init(struct blockmap *map, uint64_t blocks);
void blockmap_clear(struct blockmap *map);
void blockmap_destroy(struct blockmap *map);

/* Ranges leave out @end. After -ENOMEM the set has only some of the range. */
int blockmap_add(struct blockmap *map, uint64_t first, uint64_t end);
/* Where the blocks from @first on stop being all in the set or all out of it, or else @end. */
uint64_t blockmap_run(const struct blockmap *map, uint64_t first, uint64_t end, bool *in_set);

/*
 * Add the item in @line, which has no newline and need not be terminated. -EBADMSG: it is none, or
 * the ranges so far cover the map more than twice, which would let a short text take hours.
 */
int blockmap_parse(struct blockmap *map, const char *line, size_t length);
/* Items from @unit on, while the longest would fit. @unit moves past them. 0: there are no more. */
size_t blockmap_format(const struct blockmap *map, uint64_t *unit, char *text, size_t room);
/* No less than the length of all items. */
uint64_t blockmap_text_bound(const struct blockmap *map);

#endif
