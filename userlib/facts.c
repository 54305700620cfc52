// SPDX-License-Identifier: Apache-2.0
#include "facts.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "hash.h"

struct fact {
	UT_hash_handle hh;
	uint64_t digest; /* of the value, which is too large to keep a second copy of */
	uint64_t key[];
};

void facts_init(struct fact_table *table, size_t key_size, _Atomic uint64_t *evictions)
{
	pthread_mutex_init(&table->lock, NULL);
	table->key_size = key_size;
	table->evictions = evictions;
}

void facts_free(struct fact_table *table)
{
	struct fact *fact, *next;

	HASH_ITER(hh, table->facts, fact, next) {
		HASH_DEL(table->facts, fact);
		free(fact);
	}
}

static struct fact *fact_find(struct fact_table *table, const void *key)
{
	struct fact *fact;

	HASH_FIND(hh, table->facts, key, table->key_size, fact);
	return fact;
}

static void fact_remove(struct fact_table *table, struct fact *fact)
{
	map_delete(&table->map, fact->key);
	HASH_DEL(table->facts, fact);
	free(fact);
}

static void evict_down_to(struct fact_table *table, size_t count)
{
	for (; HASH_COUNT(table->facts) > count; ++*table->evictions)
		fact_remove(table, table->facts);
}

void facts_set_limit(struct fact_table *table, size_t limit)
{
	pthread_mutex_lock(&table->lock);
	table->limit = limit;
	evict_down_to(table, limit);
	pthread_mutex_unlock(&table->lock);
}

static int fact_add(struct fact_table *table, const void *key, const void *value, uint64_t digest)
{
	struct fact *fact;
	int err;

	evict_down_to(table, table->limit - 1);
	fact = malloc(sizeof(*fact) + table->key_size);
	if (!fact)
		return -ENOMEM;
	fact->digest = digest;
	memcpy(fact->key, key, table->key_size);
	HASH_ADD_KEYPTR(hh, table->facts, fact->key, table->key_size, fact);
	if (!fact->hh.tbl) {
		free(fact);
		return -ENOMEM;
	}
	err = map_insert(&table->map, key, value);
	if (err)
		fact_remove(table, fact);
	return err;
}

int facts_publish(struct fact_table *table, const void *key, const void *value, uint64_t digest)
{
	struct fact *fact;
	int err = 0;

	pthread_mutex_lock(&table->lock);
	fact = fact_find(table, key);
	if (!fact) {
		err = fact_add(table, key, value, digest);
	} else if (fact->digest != digest) {
		fact->digest = digest;
		err = map_replace(&table->map, key, value);
		if (err)
			fact_remove(table, fact);
	}
	pthread_mutex_unlock(&table->lock);
	return err;
}

void facts_drop(struct fact_table *table, uint64_t first_node, uint64_t last_node)
{
	struct fact *fact, *next;

	pthread_mutex_lock(&table->lock);
	/* Where the id is the whole key, a short range is quicker to look up than to search for. */
	if (table->key_size == sizeof(first_node) &&
	    last_node - first_node < HASH_COUNT(table->facts)) {
		for (uint64_t i = 0; i <= last_node - first_node; i++) {
			fact = fact_find(table, &(uint64_t){ first_node + i });
			if (fact)
				fact_remove(table, fact);
		}
	} else {
		HASH_ITER(hh, table->facts, fact, next)
			if (fact->key[0] >= first_node && fact->key[0] <= last_node)
				fact_remove(table, fact);
	}
	pthread_mutex_unlock(&table->lock);
}
