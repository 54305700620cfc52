/* SPDX-License-Identifier: Apache-2.0 */
/* Sets of names within one directory, and the keys under which the maps hold them. */
#ifndef FUSEBPF_NAMESET_H
#define FUSEBPF_NAMESET_H

#include <stdint.h>

#include "bpf/maps.h"
#include "hash.h"

/* A set is a pointer to its first member, and NULL when it is empty. */
struct nameset {
	UT_hash_handle hh;
	char name[];
};

struct nameset *nameset_find(struct nameset *set, const char *name);
/* Returns the new member, or NULL if there is no memory. */
struct nameset *nameset_add(struct nameset **set, const char *name);
void nameset_remove(struct nameset **set, struct nameset *member);

/* False for the names that the program never answers for. */
bool name_has_key(const char *name);
/* Returns whether the name is short, so that the start of @key is its key in a map of such. */
bool name_make_key(struct long_name_key *key, uint64_t dir, const char *name);

#endif
