// SPDX-License-Identifier: Apache-2.0
#include "nameset.h"

#include <stdlib.h>
#include <string.h>

struct nameset *nameset_find(struct nameset *set, const char *name)
{
	struct nameset *member;

	HASH_FIND_STR(set, name, member);
	return member;
}

struct nameset *nameset_add(struct nameset **set, const char *name)
{
	size_t length = strlen(name);
	struct nameset *member = malloc(sizeof(*member) + length + 1);

	if (!member)
		return NULL;
	memcpy(member->name, name, length + 1);
	HASH_ADD_KEYPTR(hh, *set, member->name, length, member);
	if (!member->hh.tbl) {
		free(member);
		return NULL;
	}
	return member;
}

void nameset_remove(struct nameset **set, struct nameset *member)
{
	HASH_DEL(*set, member);
	free(member);
}

bool name_has_key(const char *name)
{
	return *name && strlen(name) < LONG_NAME_SIZE && strcmp(name, ".") != 0 &&
	       strcmp(name, "..") != 0;
}

bool name_make_key(struct long_name_key *key, uint64_t dir, const char *name)
{
	size_t length = strnlen(name, sizeof(key->name) - 1);

	*key = (struct long_name_key){ .dir = dir };
	memcpy(key->name, name, length);
	return length < SHORT_NAME_SIZE;
}
