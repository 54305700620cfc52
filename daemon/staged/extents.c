// SPDX-License-Identifier: Apache-2.0
#include "staged/extents.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

size_t extents_find(const struct extents *extents, uint64_t offset)
{
	size_t low = 0, high = extents->count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (extents->items[middle].end > offset)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

static int make_room(struct extents *extents, size_t count)
{
	struct extent *larger;

	if (count <= extents->capacity)
		return 0;
	larger = reallocarray(extents->items, 2 * count - 1, sizeof(*larger));
	if (!larger)
		return -ENOMEM;
	extents->items = larger;
	extents->capacity = 2 * count - 1;
	return 0;
}

int extents_add(struct extents *extents, struct extent extent)
{
	size_t first = extents_find(extents, extent.start), after = first, count = 0;
	struct extent pieces[3];

	while (after < extents->count && extents->items[after].start < extent.end)
		after++;
	/* The first and the last of those that it overlaps may stick out. */
	if (first < after && extents->items[first].start < extent.start) {
		pieces[count] = extents->items[first];
		pieces[count++].end = extent.start;
	}
	pieces[count++] = extent;
	if (first < after && extents->items[after - 1].end > extent.end) {
		pieces[count] = extents->items[after - 1];
		pieces[count].source += extent.end - pieces[count].start;
		pieces[count++].start = extent.end;
	}

	if (make_room(extents, extents->count - (after - first) + count))
		return -ENOMEM;
	memmove(extents->items + first + count, extents->items + after,
		(extents->count - after) * sizeof(extent));
	memcpy(extents->items + first, pieces, count * sizeof(extent));
	extents->count += count - (after - first);
	return 0;
}

void extents_cut(struct extents *extents, uint64_t offset)
{
	size_t kept = extents_find(extents, offset);

	if (kept < extents->count && extents->items[kept].start < offset)
		extents->items[kept++].end = offset;
	extents->count = kept;
}
