/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The inode numbers that users see. They must never change, so docs/internals/format.md specifies
 * them. All are below 2^53, since JavaScript keeps them in doubles.
 */
#ifndef LAYER_NUMBER_H
#define LAYER_NUMBER_H

#include "layer/layer.h"

/* @ino is from layer_ino(). Lower layers have the levels from 1 at the bottom to @lower_count. */
uint64_t number_in_lower(const struct layer *layer, uint64_t ino, size_t level, size_t lower_count);
uint64_t number_in_upper(const struct layer *layer, uint64_t ino, size_t lower_count);

/*
 * An object that needs a number before its store has made it gets a *stored* one, which counts from
 * 1. These two give what users see of that, and the reverse where that is plain and not a hash.
 */
uint64_t number_of_stored(uint64_t number, size_t lower_count);
uint64_t number_to_stored(uint64_t shown, size_t lower_count);
bool number_is_plain(uint64_t number, size_t lower_count);

#define NUMBER_MARK_SIZE (2 * MARKER_HEX_SIZE + 1)

/* An object may be copied with its xattrs, so its number counts only with this hash of its @ino. */
uint64_t number_hash(uint64_t key, uint64_t number, uint64_t ino);
int number_store(const struct layer *layer, struct store_obj *obj, uint64_t key, uint64_t number,
		 uint64_t ino);
/* From a marker of @length bytes, which may be an error. 0 unless it is that object's. */
uint64_t number_parse(const char *text, ssize_t length, uint64_t key, uint64_t ino);

/*
 * Read a local layer's counter of stored numbers. Having one changes all of its numbers, so it is
 * given one only if it @may_begin and is empty.
 */
int number_open_counter(struct layer *layer, bool may_begin);
/* One thread at a time. -EOPNOTSUPP: it has no counter. */
int number_reserve(struct layer *layer, uint64_t count, uint64_t *first);

#endif
