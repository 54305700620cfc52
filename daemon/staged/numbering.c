// SPDX-License-Identifier: Apache-2.0
/*
 * An xattr costs a request to the MDS, as much as making the file does. But mknod stores a device
 * number for a regular file too, where it means nothing, so such a file keeps its number there.
 *
 * Another client may move or copy an inode into the layer, and two must never share a number. So a
 * number counts only with a hash that is keyed for this layer. That of a regular file is the last
 * six digits of its birth time, which is set along with its other times and which no copy keeps.
 * Where a birth time cannot be set, the file gets the xattr after all.
 */
#include "staged/numbering.h"

#include <endian.h>
#include <stdio.h>
#include <sys/sysmacros.h>
#include <xxhash.h>

#include "base/deadline.h"

#define MINOR_BITS 20
#define MARK_SIZE (2 * MARKER_HEX_SIZE + 1)

static uint64_t hash_of(struct staged *store, uint64_t number, uint64_t cephfs_ino)
{
	const uint64_t words[] = { htole64(number), htole64(cephfs_ino) };

	return XXH3_64bits_withSeed(words, sizeof(words), store->cell->number_key);
}

static uint64_t birth_digits(struct staged *store, uint64_t number)
{
	return hash_of(store, number, 0) % NS_PER_MS;
}

struct timespec numbering_birth(struct staged *store, uint64_t number, struct timespec now)
{
	uint64_t ms = (now.tv_sec * NS_PER_SECOND + now.tv_nsec) / NS_PER_MS - 1;
	uint64_t ns = ms * NS_PER_MS + birth_digits(store, number ^ LAYER_INO_STAGED);

	return (struct timespec){ (time_t)(ns / NS_PER_SECOND), (long)(ns % NS_PER_SECOND) };
}

static bool fits_device(const struct attr *attr)
{
	return S_ISREG(attr->mode) && (attr->ino ^ LAYER_INO_STAGED) <= UINT32_MAX;
}

uint64_t numbering_device(const struct attr *attr)
{
	uint32_t number = attr->ino ^ LAYER_INO_STAGED;

	return fits_device(attr) ? makedev(number >> MINOR_BITS, number % (1U << MINOR_BITS)) :
				   attr->rdev;
}

int numbering_store(struct staged *store, struct store_obj *obj, const struct attr *attr,
		    bool sets_btime)
{
	uint64_t number = attr->ino ^ LAYER_INO_STAGED;
	char text[MARK_SIZE + 1];
	struct attr stored;
	int err = store_stat_rights(obj, &stored);

	if (err || (sets_btime && fits_device(attr) && stored.rdev == numbering_device(attr)))
		return err;
	snprintf(text, sizeof(text), "%016jx %016jx", (uintmax_t)number,
		 (uintmax_t)hash_of(store, number, stored.ino));
	return layer_set_mark(store->upper, obj, MARK_NUMBER, text);
}

int numbering_stat(struct staged *store, struct store_obj *obj, struct attr *attr)
{
	uint64_t number, hash;
	char text[MARK_SIZE];
	ssize_t length = store_stat(obj, attr);

	if (length)
		return (int)length;
	if (S_ISREG(attr->mode) && attr->rdev) {
		number = (uint64_t)major(attr->rdev) << MINOR_BITS | minor(attr->rdev);
		attr->rdev = 0;
		if (attr->btime.tv_nsec % NS_PER_MS == birth_digits(store, number)) {
			attr->ino = LAYER_INO_STAGED | number;
			return 0;
		}
	}
	length = store_getxattr(obj, layer_mark_name(store->upper, MARK_NUMBER).text, text,
				sizeof(text));
	if (length == MARK_SIZE && marker_parse_hex(text, &number) &&
	    marker_parse_hex(text + MARKER_HEX_SIZE + 1, &hash) &&
	    hash == hash_of(store, number, attr->ino))
		attr->ino = LAYER_INO_STAGED | number;
	return length >= 0 || length == -ENODATA || length == -ERANGE ? 0 : (int)length;
}
