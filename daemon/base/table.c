// SPDX-License-Identifier: Apache-2.0
#include "base/table.h"

#include <stdlib.h>

static struct table_link **bucket_of(struct table *table, uint64_t key)
{
	if (!table->buckets)
		return &table->first;
	return &table->buckets[(key * 0x9e3779b97f4a7c15ULL) >> (64 - table->bits)];
}

static void insert(struct table_link *link, void *context)
{
	struct table *table = context;
	struct table_link **bucket = bucket_of(table, link->key);

	link->next = *bucket;
	*bucket = link;
	table->count++;
}

/* Without memory the chains only get longer. */
static void grow(struct table *table)
{
	struct table larger = { .bits = table->bits + 2 };

	larger.buckets = calloc((size_t)1 << larger.bits, sizeof(struct table_link *));
	if (!larger.buckets)
		return;
	table_clear(table, insert, &larger);
	*table = larger;
}

struct table_link *table_find(struct table *table, uint64_t key)
{
	struct table_link *link = *bucket_of(table, key);

	while (link && link->key != key)
		link = link->next;
	return link;
}

void table_add(struct table *table, struct table_link *link, uint64_t key)
{
	if (table->count >= (size_t)2 << table->bits)
		grow(table);
	link->key = key;
	insert(link, table);
}

void table_remove(struct table *table, struct table_link *link)
{
	struct table_link **at = bucket_of(table, link->key);

	while (*at != link)
		at = &(*at)->next;
	*at = link->next;
	table->count--;
}

void table_visit(struct table *table, void (*visit)(struct table_link *link, void *context),
		 void *context)
{
	struct table_link **buckets = table->buckets ?: &table->first;

	for (size_t i = 0; i < (size_t)1 << table->bits; i++) {
		for (struct table_link *link = buckets[i], *next; link; link = next) {
			next = link->next;
			visit(link, context);
		}
	}
}

void table_clear(struct table *table, void (*release)(struct table_link *link, void *context),
		 void *context)
{
	if (release)
		table_visit(table, release, context);
	free(table->buckets);
	*table = (struct table){ 0 };
}

static void free_link(struct table_link *link, void *context)
{
	(void)context;
	free(link);
}

void table_free_all(struct table *table)
{
	table_clear(table, free_link, NULL);
}
