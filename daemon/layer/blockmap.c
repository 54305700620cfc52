// SPDX-License-Identifier: Apache-2.0
#include "layer/blockmap.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "layer/marker.h"

#define UNIT BLOCKMAP_UNIT_BLOCKS
#define GROUP_UNITS 64
#define GROUP_BLOCKS ((uint64_t)GROUP_UNITS * UNIT)
#define WORD_BITS 64
#define MAX_UNITS (BLOCKMAP_MAX_BLOCKS / UNIT)

/* A bit for each block of a unit. */
typedef unsigned __int128 unit_bits;

#define ALL_BLOCKS (~(unit_bits)0)

/* The two masks have a bit for each unit, and no bit in common. */
struct blockmap_group {
	uint64_t whole, split;
	unit_bits blocks[]; /* of the split units, in order */
};

int blockmap_init(struct blockmap *map, uint64_t blocks)
{
	size_t count = howmany(blocks, GROUP_BLOCKS);

	*map = (struct blockmap){ .groups = calloc(count + 1, sizeof(struct blockmap_group *)),
				  .used = calloc(count / WORD_BITS + 1, sizeof(*map->used)) };
	if (!map->groups || !map->used)
		return -ENOMEM;
	map->group_count = count;
	return 0;
}

/* The first group that exists from @index on, or else their count. */
static size_t next_group(const struct blockmap *map, size_t index)
{
	for (; index < map->group_count; index = roundup(index + 1, WORD_BITS)) {
		uint64_t bits = map->used[index / WORD_BITS] >> index % WORD_BITS;

		if (bits)
			return index + __builtin_ctzll(bits);
	}
	return map->group_count;
}

void blockmap_clear(struct blockmap *map)
{
	map->parsed = map->items = 0;
	for (size_t i = 0; (i = next_group(map, i)) < map->group_count; i++) {
		free(map->groups[i]);
		map->groups[i] = NULL;
		map->used[i / WORD_BITS] &= ~(1ULL << i % WORD_BITS);
	}
}

void blockmap_destroy(struct blockmap *map)
{
	blockmap_clear(map);
	free(map->groups);
	free(map->used);
	*map = (struct blockmap){ 0 };
}

static const struct blockmap_group *group_of(const struct blockmap *map, uint64_t unit)
{
	return unit / GROUP_UNITS < map->group_count ? map->groups[unit / GROUP_UNITS] : NULL;
}

static uint64_t mask_of(uint64_t unit)
{
	return 1ULL << unit % GROUP_UNITS;
}

static size_t place_of(const struct blockmap_group *group, uint64_t unit)
{
	return __builtin_popcountll(group->split & (mask_of(unit) - 1));
}

static unit_bits bits_of(const struct blockmap *map, uint64_t unit)
{
	const struct blockmap_group *group = group_of(map, unit);

	if (group && (group->split & mask_of(unit)))
		return group->blocks[place_of(group, unit)];
	return group && (group->whole & mask_of(unit)) ? ALL_BLOCKS : 0;
}

static int split_unit(struct blockmap_group **slot, uint64_t unit, unit_bits bits)
{
	size_t count = __builtin_popcountll((*slot)->split), at = place_of(*slot, unit);
	struct blockmap_group *group = realloc(*slot, sizeof(*group) + (count + 1) * sizeof(bits));

	if (!group)
		return -ENOMEM;
	memmove(group->blocks + at + 1, group->blocks + at, (count - at) * sizeof(bits));
	group->blocks[at] = bits;
	group->split |= mask_of(unit);
	*slot = group;
	return 0;
}

static void collapse_unit(struct blockmap_group **slot, uint64_t unit)
{
	struct blockmap_group *group = *slot;
	size_t count, at = place_of(group, unit);

	group->whole |= mask_of(unit);
	if (!(group->split & mask_of(unit)))
		return;
	group->split &= ~mask_of(unit);
	count = __builtin_popcountll(group->split);
	memmove(group->blocks + at, group->blocks + at + 1, (count - at) * sizeof(unit_bits));
	*slot = realloc(group, sizeof(*group) + count * sizeof(unit_bits)) ?: group;
}

static unsigned int count_items(const struct blockmap_group *group)
{
	return __builtin_popcountll(group->split | (group->whole & ~(group->whole << 1)));
}

static int add_bits(struct blockmap *map, uint64_t unit, unit_bits bits)
{
	size_t index = unit / GROUP_UNITS;
	struct blockmap_group **slot;
	int err = 0;

	if (!bits || index >= map->group_count)
		return 0;
	slot = &map->groups[index];
	*slot = *slot ?: calloc(1, sizeof(**slot));
	if (!*slot)
		return -ENOMEM;
	map->used[index / WORD_BITS] |= 1ULL << index % WORD_BITS;

	map->items -= count_items(*slot);
	bits |= bits_of(map, unit);
	if (bits == ALL_BLOCKS)
		collapse_unit(slot, unit);
	else if ((*slot)->split & mask_of(unit))
		(*slot)->blocks[place_of(*slot, unit)] = bits;
	else
		err = split_unit(slot, unit, bits);
	map->items += count_items(*slot);
	return err;
}

int blockmap_add(struct blockmap *map, uint64_t first, uint64_t end)
{
	int err = 0;

	end = MIN(end, map->group_count * GROUP_BLOCKS);
	for (uint64_t at = first, next; !err && at < end; at = next) {
		next = MIN(end, (at / UNIT + 1) * UNIT);
		err = add_bits(map, at / UNIT, ALL_BLOCKS >> (UNIT - (next - at)) << at % UNIT);
	}
	return err;
}

static unsigned int lowest_bit(unit_bits bits)
{
	return (uint64_t)bits ? __builtin_ctzll((uint64_t)bits) :
				64 + __builtin_ctzll((uint64_t)(bits >> 64));
}

uint64_t blockmap_run(const struct blockmap *map, uint64_t first, uint64_t end, bool *in_set)
{
	*in_set = bits_of(map, first / UNIT) >> first % UNIT & 1;
	for (uint64_t at = first; at < end;) {
		const struct blockmap_group *group = group_of(map, at / UNIT);
		unit_bits bits = bits_of(map, at / UNIT);
		unit_bits others = (*in_set ? ~bits : bits) >> at % UNIT;

		if (others)
			return MIN(at + lowest_bit(others), end);
		at = roundup(at + 1, !group || group->whole == UINT64_MAX ? GROUP_BLOCKS : UNIT);
	}
	return end;
}

static bool scan_unit(const char **at, const char *end, uint64_t *unit)
{
	const char *start = *at;

	for (*unit = 0; *at < end && **at >= '0' && **at <= '9' && *unit < MAX_UNITS; (*at)++)
		*unit = *unit * 10 + (**at - '0');
	return *at > start && *unit < MAX_UNITS;
}

static int add_parsed_range(struct blockmap *map, uint64_t first, uint64_t end)
{
	uint64_t room = map->group_count * GROUP_BLOCKS;

	map->parsed += MIN(end, room) - MIN(first, room);
	return map->parsed > 2 * room ? -EBADMSG : blockmap_add(map, first, end);
}

int blockmap_parse(struct blockmap *map, const char *line, size_t length)
{
	const char *at = line, *end = line + length;
	uint64_t unit, last, high, low;

	if (length >= BLOCKMAP_ITEM_MAX || !scan_unit(&at, end, &unit) || at == end)
		return -EBADMSG;
	if (*at == ':' && end - at == 1 + 2 * MARKER_HEX_SIZE && marker_parse_hex(at + 1, &high) &&
	    marker_parse_hex(at + 1 + MARKER_HEX_SIZE, &low))
		return add_bits(map, unit, (unit_bits)high << 64 | low);
	if (*at++ != '-')
		return -EBADMSG;
	if (!scan_unit(&at, end, &last) || at != end || last < unit)
		return -EBADMSG;
	return add_parsed_range(map, unit * UNIT, (last + 1) * UNIT);
}

/* The item that starts at @unit, which it moves on. */
static int format_item(const struct blockmap *map, uint64_t *unit, char item[BLOCKMAP_ITEM_MAX + 1])
{
	uint64_t first = (*unit)++;
	unit_bits bits = bits_of(map, first);

	if (bits != ALL_BLOCKS)
		return snprintf(item, BLOCKMAP_ITEM_MAX + 1, "%ju:%016jx%016jx\n", (uintmax_t)first,
				(uintmax_t)(bits >> 64), (uintmax_t)bits);
	while (bits_of(map, *unit) == ALL_BLOCKS)
		(*unit)++;
	return snprintf(item, BLOCKMAP_ITEM_MAX + 1, "%ju-%ju\n", (uintmax_t)first,
			(uintmax_t)*unit - 1);
}

size_t blockmap_format(const struct blockmap *map, uint64_t *unit, char *text, size_t room)
{
	size_t length = 0;

	while (*unit / GROUP_UNITS < map->group_count && room - length > BLOCKMAP_ITEM_MAX) {
		if (!group_of(map, *unit))
			*unit = next_group(map, *unit / GROUP_UNITS) * GROUP_UNITS;
		else if (!bits_of(map, *unit))
			(*unit)++;
		else
			length += format_item(map, unit, text + length);
	}
	return length;
}

uint64_t blockmap_text_bound(const struct blockmap *map)
{
	return map->items * BLOCKMAP_ITEM_MAX;
}
