// SPDX-License-Identifier: Apache-2.0
#include "host/idmap.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct idmap *idmap_new(void)
{
	struct idmap *map = calloc(1, sizeof(*map));

	for (int kind = 0; map && kind < ID_KINDS; kind++)
		map->rules[kind].squash = IDMAP_NONE;
	return map;
}

bool idmap_equal(const struct idmap *a, const struct idmap *b)
{
	return a == b || (a && b && !memcmp(a, b, sizeof(*a)));
}

bool idmap_is_identity(const struct idmap *map)
{
	for (int kind = 0; map && kind < ID_KINDS; kind++)
		if (map->rules[kind].count || map->rules[kind].squash != IDMAP_NONE)
			return false;
	return true;
}

/* A number, and the colon after it unless the text ends there. */
static bool scan(const char **text, uint32_t *number)
{
	unsigned long long value;
	char *rest;

	if (!isdigit((unsigned char)**text))
		return false;
	value = strtoull(*text, &rest, 10);
	*text = rest + (*rest == ':' && rest[1]);
	*number = value;
	return value <= UINT32_MAX;
}

int idmap_parse_squash(struct id_rule *rule, const char *key, const char *text, struct error *error)
{
	const char *rest = text;

	if (scan(&rest, &rule->squash) && !*rest && rule->squash != IDMAP_NONE)
		return 0;
	return error_set(error, -EINVAL, "option '%s' must be a number below %u, not '%.100s'", key,
			 IDMAP_NONE, text);
}

static int add_range(struct id_rule *rule, const struct id_range *range, const char *key,
		     struct error *error)
{
	if (rule->count == IDMAP_MAX_RANGES)
		return error_set(error, -E2BIG, "option '%s' has too many ranges; the limit is %d",
				 key, IDMAP_MAX_RANGES);
	for (int side = 0; side < ID_SIDES; side++) {
		uint32_t first = range->first[side];

		if (!range->length || range->length > IDMAP_NONE - first)
			return error_set(error, -EINVAL,
					 "option '%s': range %u is empty, or goes past the id %u",
					 key, rule->count + 1, IDMAP_NONE - 1);
		for (uint32_t i = 0; i < rule->count; i++) {
			const struct id_range *other = &rule->ranges[i];

			if (first < other->first[side] + other->length &&
			    other->first[side] < first + range->length)
				return error_set(error, -EINVAL,
						 "option '%s': ranges %u and %u overlap", key,
						 i + 1, rule->count + 1);
		}
	}
	rule->ranges[rule->count++] = *range;
	return 0;
}

int idmap_parse_ranges(struct id_rule *rule, const char *key, const char *text, struct error *error)
{
	int err = 0;

	if (rule->count)
		return error_set(error, -EINVAL, "option '%s' is given twice; join them with ':'",
				 key);
	/* podman starts with a colon, and may leave the value empty. */
	for (const char *rest = text + (*text == ':'); !err && *rest;) {
		struct id_range range;

		if (!scan(&rest, &range.first[ID_STORED]) || !scan(&rest, &range.first[ID_SHOWN]) ||
		    !scan(&rest, &range.length))
			return error_set(error, -EINVAL,
					 "option '%s' must be STORED:SHOWN:LENGTH..., not '%.100s'",
					 key, text);
		err = add_range(rule, &range, key, error);
	}
	return err;
}

uint32_t idmap_translate(const struct idmap *map, enum id_kind kind, enum id_side to, uint32_t id)
{
	enum id_side from = to == ID_SHOWN ? ID_STORED : ID_SHOWN;

	if (!map || !map->rules[kind].count)
		return id;
	for (uint32_t i = 0; i < map->rules[kind].count; i++) {
		const struct id_range *range = &map->rules[kind].ranges[i];

		if (id - range->first[from] < range->length)
			return range->first[to] + (id - range->first[from]);
	}
	return IDMAP_NONE;
}

uint32_t idmap_show(const struct idmap *map, enum id_kind kind, uint32_t stored)
{
	uint32_t shown = idmap_translate(map, kind, ID_SHOWN, stored);

	if (map && map->rules[kind].squash != IDMAP_NONE)
		return map->rules[kind].squash;
	/* Where that id is one of the container's users, the object must not become theirs. */
	if (shown == IDMAP_NONE &&
	    idmap_translate(map, kind, ID_STORED, IDMAP_NOBODY) == IDMAP_NONE)
		return IDMAP_NOBODY;
	return shown;
}

/*
 * The runtime makes mount points as a root that the map leaves out. And podman squashes to the only
 * id that a container has, which is its root. Both are stored as the image's root.
 */
uint32_t idmap_store(const struct idmap *map, enum id_kind kind, uint32_t shown)
{
	uint32_t stored = idmap_translate(map, kind, ID_STORED, shown);

	if (idmap_squashes_to(map, kind, shown) && !map->rules[kind].count)
		return 0;
	if (stored == IDMAP_NONE && (!shown || idmap_squashes_to(map, kind, shown)))
		return 0;
	return stored;
}

bool idmap_squashes_to(const struct idmap *map, enum id_kind kind, uint32_t shown)
{
	return map && shown != IDMAP_NONE && map->rules[kind].squash == shown;
}
