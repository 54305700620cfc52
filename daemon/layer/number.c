// SPDX-License-Identifier: Apache-2.0
/* The layers take turns, so that the numbers grow no faster than the stores' own do. */
#include "layer/number.h"

#include <endian.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

/* What does not fit below this is hashed into the range from here up to 2^53. */
#define HASHED (1ULL << 52)
/* Where the first MDS of a CephFS begins to count. */
#define CEPHFS_FIRST_INO (1ULL << 40)

static bool is_plain(uint64_t index, size_t lower_count)
{
	return index < (HASHED - 1) / (lower_count + 1);
}

static uint64_t interleave(uint64_t index, size_t level, size_t lower_count)
{
	uint64_t levels = lower_count + 1, bytes = htole64(index);

	if (!is_plain(index, lower_count))
		return HASHED | XXH3_64bits_withSeed(&bytes, sizeof(bytes), level) % HASHED;
	/* readdir() takes the number 0 for a deleted name. */
	return index * levels + level + 1;
}

uint64_t number_in_lower(const struct layer *layer, uint64_t ino, size_t level, size_t lower_count)
{
	bool is_cephfs = store_traits(layer->root).is_cephfs;

	return interleave(is_cephfs ? ino ^ CEPHFS_FIRST_INO : ino, level, lower_count);
}

/* Where objects may have stored numbers, those have the odd indexes. */
uint64_t number_in_upper(const struct layer *layer, uint64_t ino, size_t lower_count)
{
	if (!store_traits(layer->root).is_cephfs)
		return interleave(layer->number_key ? 2 * ino : ino, 0, lower_count);
	if (ino & LAYER_INO_STAGED)
		return number_of_stored(ino ^ LAYER_INO_STAGED, lower_count);
	return interleave(2 * (ino ^ CEPHFS_FIRST_INO), 0, lower_count);
}

uint64_t number_of_stored(uint64_t number, size_t lower_count)
{
	return interleave(2 * number + 1, 0, lower_count);
}

uint64_t number_to_stored(uint64_t shown, size_t lower_count)
{
	return (shown - 1) / (lower_count + 1) / 2;
}

bool number_is_plain(uint64_t number, size_t lower_count)
{
	return is_plain(2 * number + 1, lower_count);
}

uint64_t number_hash(uint64_t key, uint64_t number, uint64_t ino)
{
	const uint64_t words[] = { htole64(number), htole64(ino) };

	return XXH3_64bits_withSeed(words, sizeof(words), key);
}

/* Both markers are two numbers in hex. */
static int store_pair(const struct layer *layer, struct store_obj *obj, const char *key,
		      uint64_t first, uint64_t second)
{
	char text[NUMBER_MARK_SIZE + 1];

	snprintf(text, sizeof(text), "%016jx %016jx", (uintmax_t)first, (uintmax_t)second);
	return layer_set_mark(layer, obj, key, text);
}

static bool parse_pair(const char *text, ssize_t length, uint64_t *first, uint64_t *second)
{
	return length == NUMBER_MARK_SIZE && marker_parse_hex(text, first) &&
	       marker_parse_hex(text + MARKER_HEX_SIZE + 1, second);
}

int number_store(const struct layer *layer, struct store_obj *obj, uint64_t key, uint64_t number,
		 uint64_t ino)
{
	return store_pair(layer, obj, MARK_NUMBER, number, number_hash(key, number, ino));
}

uint64_t number_parse(const char *text, ssize_t length, uint64_t key, uint64_t ino)
{
	uint64_t number, hash;

	if (!parse_pair(text, length, &number, &hash))
		return 0;
	return hash == number_hash(key, number, ino) ? number : 0;
}

static int refuse_name(void *context, const char *name)
{
	(void)context;
	(void)name;
	return -ENOTEMPTY;
}

int number_open_counter(struct layer *layer, bool may_begin)
{
	autofree char *text = NULL;
	ssize_t length = layer_get_mark(layer, layer->root, MARK_COUNTER, &text);
	uint64_t key, next;

	/* A symbolic link can have no other kind of xattr. */
	may_begin &= !strcmp(layer->prefix, TRUSTED_PREFIX);
	if (length < 0 && length != -ENODATA)
		return (int)length;
	if (!parse_pair(text, length, &key, &next) || !key || !next || next >= HASHED) {
		arc4random_buf(&key, sizeof(key));
		key |= 1;
		next = 1;
		if (!may_begin || store_list_names(layer->root, refuse_name, NULL) ||
		    store_pair(layer, layer->root, MARK_COUNTER, key, next))
			return 0;
	}
	layer->number_key = key;
	layer->next_number = next;
	return 0;
}

/* The store keeps xattrs in order, so no crash leaves a number that the counter has not passed. */
int number_reserve(struct layer *layer, uint64_t count, uint64_t *first)
{
	int err;

	if (!layer->number_key)
		return -EOPNOTSUPP;
	err = store_pair(layer, layer->root, MARK_COUNTER, layer->number_key,
			 layer->next_number + count);
	if (err)
		return err;
	*first = layer->next_number;
	layer->next_number += count;
	return 0;
}
