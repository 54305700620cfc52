/* SPDX-License-Identifier: Apache-2.0 */
/* How the user and group ids that a mount shows relate to those that its layers store. */
#ifndef HOST_IDMAP_H
#define HOST_IDMAP_H

#include <stdint.h>

#include "base/error.h"

/* As many as a user namespace can have. */
#define IDMAP_MAX_RANGES 340
/* No id. To the kernel it is an owner that nobody is. */
#define IDMAP_NONE UINT32_MAX
#define IDMAP_NOBODY 65534

enum id_kind {
	ID_USER,
	ID_GROUP,
	ID_KINDS
};

enum id_side {
	ID_STORED,
	ID_SHOWN,
	ID_SIDES
};

struct id_range {
	uint32_t first[ID_SIDES];
	uint32_t length;
};

struct id_rule {
	uint32_t squash; /* the owner that everything shows, or IDMAP_NONE */
	uint32_t count; /* with no ranges, each id stands for itself */
	struct id_range ranges[IDMAP_MAX_RANGES];
};

/* Wherever one is read, NULL is the map that changes nothing. Release one with free(). */
struct idmap {
	struct id_rule rules[ID_KINDS];
};

/* NULL for want of memory. */
struct idmap *idmap_new(void);
bool idmap_equal(const struct idmap *a, const struct idmap *b);
bool idmap_is_identity(const struct idmap *map);

/* Read a decimal id, or ranges as STORED:SHOWN:LENGTH. @key names the option in an error. */
int idmap_parse_squash(struct id_rule *rule, const char *key, const char *text,
		       struct error *error);
int idmap_parse_ranges(struct id_rule *rule, const char *key, const char *text,
		       struct error *error);

/* What @id is on the side @to, by the ranges alone, or IDMAP_NONE. */
uint32_t idmap_translate(const struct idmap *map, enum id_kind kind, enum id_side to, uint32_t id);
/* These two are for the owners of objects. The second may give IDMAP_NONE. */
uint32_t idmap_show(const struct idmap *map, enum id_kind kind, uint32_t stored);
uint32_t idmap_store(const struct idmap *map, enum id_kind kind, uint32_t shown);
/* Whether everything shows this owner. */
bool idmap_squashes_to(const struct idmap *map, enum id_kind kind, uint32_t shown);

#endif
