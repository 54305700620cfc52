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

#include <sys/sysmacros.h>

#include "base/deadline.h"
#include "layer/number.h"

#define MINOR_BITS 20

static uint64_t birth_digits(struct staged *store, uint64_t number)
{
	return number_hash(store->cell->number_key, number, 0) % NS_PER_MS;
}

struct timespec numbering_birth(struct staged *store, uint64_t number, struct timespec now)
{
	uint64_t ms = timespec_to_ns(now) / NS_PER_MS - 1;
	uint64_t ns = ms * NS_PER_MS + birth_digits(store, number ^ LAYER_INO_STAGED);

	return timespec_of_ns(ns);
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
	struct attr stored;
	int err = store_stat_rights(obj, &stored);

	if (err || (sets_btime && fits_device(attr) && stored.rdev == numbering_device(attr)))
		return err;
	return number_store(store->upper, obj, store->cell->number_key, number, stored.ino);
}

int numbering_stat(struct staged *store, struct store_obj *obj, struct attr *attr)
{
	char text[NUMBER_MARK_SIZE];
	uint64_t number;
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
	number = number_parse(text, length, store->cell->number_key, attr->ino);
	if (number)
		attr->ino = LAYER_INO_STAGED | number;
	return length >= 0 || length == -ENODATA || length == -ERANGE ? 0 : (int)length;
}
