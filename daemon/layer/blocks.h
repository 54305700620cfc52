/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Which bytes of a partial file are its own, in memory and as its layer stores that. The caller
 * provides the locking. docs/internals/format.md is the specification.
 */
#ifndef LAYER_BLOCKS_H
#define LAYER_BLOCKS_H

#include "layer/blockmap.h"
#include "layer/layer.h"

struct blocks {
	uint64_t limit; /* the bytes from here on are all its own */
	uint64_t own_until; /* and so are those before this, at least */
	struct blockmap held;
	struct blockmap recent; /* those of @held that the map file lacks */
	bool grown; /* @held has blocks that are not stored */
	bool stored; /* the file has the marker */
	bool needs_stamp; /* it has no proof, so the stamp must vouch for its origin */
	struct blocks_head head; /* as stored */
};

int blocks_new(uint64_t limit, const struct stamp *stamp, struct blocks **out);
/* Of @obj, of which no more than @size bytes are borrowed. -EBADMSG: it is damaged. */
int blocks_load(const struct layer *layer, struct store_obj *obj, uint64_t size,
		struct blocks **out);
void blocks_free(struct blocks *blocks);

/* Where the bytes from @offset on stop being all its own or all borrowed, or else @end. */
uint64_t blocks_run(const struct blocks *blocks, uint64_t offset, uint64_t end, bool *own);
/* Hold every block that has a byte of the range. */
int blocks_add(struct blocks *blocks, uint64_t offset, uint64_t end);
/* Not for readers: it remembers how far it got. */
bool blocks_is_complete(struct blocks *blocks);
/* While it is not, the file must not grow: after a crash it would borrow the new bytes. */
bool blocks_is_limit_stored(const struct blocks *blocks);

/* The data must be durable first. -E2BIG, as from a store: it does not fit in the marker. */
int blocks_save(struct blocks *blocks, const struct layer *layer, struct store_obj *obj);
/* The same, into a map file. @maps is the layer's directory of those. */
int blocks_spill(struct blocks *blocks, const struct layer *layer, struct store_obj *obj,
		 struct store_obj *maps);
/* Remove the map file of @obj, which has all its bytes durably. It may have none. */
int blocks_retire(const struct layer *layer, struct store_obj *obj);
/* Remove @name, which no user can reach. With the last link of a file goes its map file. */
int blocks_remove_file(const struct layer *layer, struct store_obj *dir, const char *name);

#endif
