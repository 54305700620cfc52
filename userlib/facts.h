/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A map whose elements do not depend on each other, and so are evicted one by one, oldest first.
 * Each key starts with a node id.
 */
#ifndef FUSEBPF_FACTS_H
#define FUSEBPF_FACTS_H

#include <stddef.h>
#include <stdint.h>

#include "map.h"

struct fact_table {
	pthread_mutex_t lock;
	struct map map;
	size_t key_size;
	_Atomic uint64_t *evictions;
	struct fact *facts; /* lock */
	size_t limit; /* lock */
};

void facts_init(struct fact_table *table, size_t key_size, _Atomic uint64_t *evictions);
/* It leaves the map, which is about to be closed, as it is. */
void facts_free(struct fact_table *table);
/* Evicts what no longer fits. */
void facts_set_limit(struct fact_table *table, size_t limit);
/* A key that is already there gets @value only if @digest differs from its last one. */
int facts_publish(struct fact_table *table, const void *key, const void *value, uint64_t digest);
void facts_drop(struct fact_table *table, uint64_t first_node, uint64_t last_node);

#endif
