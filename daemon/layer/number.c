// SPDX-License-Identifier: Apache-2.0
/* The layers take turns, so that the numbers grow no faster than the stores' own do. */
#include "layer/number.h"

#include <endian.h>
#include <xxhash.h>

/* What does not fit below this is hashed into the range from here up to 2^53. */
#define HASHED (1ULL << 52)
/* Where the first MDS of a CephFS begins to count. */
#define CEPHFS_FIRST_INO (1ULL << 40)

static uint64_t interleave(uint64_t index, size_t level, size_t lower_count)
{
	uint64_t levels = lower_count + 1, bytes = htole64(index);

	if (index >= (HASHED - 1) / levels)
		return HASHED | XXH3_64bits_withSeed(&bytes, sizeof(bytes), level) % HASHED;
	/* readdir() takes the number 0 for a deleted name. */
	return index * levels + level + 1;
}

uint64_t number_in_lower(const struct layer *layer, uint64_t ino, size_t level, size_t lower_count)
{
	bool is_cephfs = store_traits(layer->root).is_cephfs;

	return interleave(is_cephfs ? ino ^ CEPHFS_FIRST_INO : ino, level, lower_count);
}

uint64_t number_in_upper(const struct layer *layer, uint64_t ino, size_t lower_count)
{
	bool is_cephfs = store_traits(layer->root).is_cephfs;

	/* The odd indexes are for objects that needed a number before the MDS had them. */
	if (is_cephfs && (ino & LAYER_INO_STAGED))
		return interleave(2 * (ino ^ LAYER_INO_STAGED) + 1, 0, lower_count);
	return interleave(is_cephfs ? 2 * (ino ^ CEPHFS_FIRST_INO) : ino, 0, lower_count);
}
