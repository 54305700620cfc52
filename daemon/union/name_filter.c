// SPDX-License-Identifier: Apache-2.0
#include "union/name_filter.h"

#define WORDS 64

struct name_filter {
	_Atomic uint64_t words[WORDS];
};

/* Three bits of one word. The lowest bits of a name's hash are not random. */
static uint64_t mask_of(const char *name, size_t *word)
{
	uint64_t hash = store_name_hash(name) >> 8;

	*word = (hash >> 18) % WORDS;
	return 1ULL << hash % 64 | 1ULL << (hash >> 6) % 64 | 1ULL << (hash >> 12) % 64;
}

static void add(struct name_filter *filter, const char *name)
{
	size_t word;
	uint64_t mask = mask_of(name, &word);

	filter->words[word] |= mask;
}

void name_filter_start(struct node *dir, const struct layer_listing *listing)
{
	struct name_filter *filter;

	if (dir->name_filter)
		return;
	filter = calloc(1, sizeof(*filter));
	for (size_t i = 0; filter && listing && i < listing->count; i++)
		add(filter, listing->entries[i].name);
	dir->name_filter = filter;
}

void name_filter_add(struct node *dir, const char *name)
{
	if (dir->name_filter)
		add(dir->name_filter, name);
}

bool name_filter_may_have(const struct node *dir, const char *name)
{
	size_t word;
	uint64_t mask;

	if (!dir->name_filter)
		return true;
	mask = mask_of(name, &word);
	return (dir->name_filter->words[word] & mask) == mask;
}
