// SPDX-License-Identifier: Apache-2.0
#include "union/sieve.h"

#define WORDS 64

struct sieve {
	_Atomic uint64_t words[WORDS];
};

/* Three bits of one word. The lowest bits of a name's hash are not random. */
static uint64_t mask_of(const char *name, size_t *word)
{
	uint64_t hash = layer_hash(name) >> 8;

	*word = (hash >> 18) % WORDS;
	return 1ULL << hash % 64 | 1ULL << (hash >> 6) % 64 | 1ULL << (hash >> 12) % 64;
}

static void add(struct sieve *sieve, const char *name)
{
	size_t word;
	uint64_t mask = mask_of(name, &word);

	sieve->words[word] |= mask;
}

void sieve_start(struct node *dir, const struct layer_listing *listing)
{
	struct sieve *sieve;

	if (dir->sieve)
		return;
	sieve = calloc(1, sizeof(*sieve));
	for (size_t i = 0; sieve && listing && i < listing->count; i++)
		add(sieve, listing->entries[i].name);
	dir->sieve = sieve;
}

void sieve_add(struct node *dir, const char *name)
{
	if (dir->sieve)
		add(dir->sieve, name);
}

bool sieve_may_have(const struct node *dir, const char *name)
{
	size_t word;
	uint64_t mask;

	if (!dir->sieve)
		return true;
	mask = mask_of(name, &word);
	return (dir->sieve->words[word] & mask) == mask;
}
