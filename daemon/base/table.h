/* SPDX-License-Identifier: Apache-2.0 */
/*
 * An intrusive hash table with 64-bit keys. Adding cannot fail, which callers need once a change
 * is on disk. A zeroed table is empty. The caller provides the locking.
 */
#ifndef BASE_TABLE_H
#define BASE_TABLE_H

#include <stddef.h>
#include <stdint.h>

#include "base/cleanup.h"

struct table_link {
	struct table_link *next;
	uint64_t key;
};

struct table {
	struct table_link **buckets; /* NULL while @first is the only bucket */
	struct table_link *first;
	unsigned int bits;
	size_t count;
};

struct table_link *table_find(struct table *table, uint64_t key);
/* The object of @type whose @member has that key, or NULL. */
#define table_find_entry(table, key, type, member)                 \
	({                                                         \
		struct table_link *link_ = table_find(table, key); \
		link_ ? container_of(link_, type, member) : NULL;  \
	})
void table_add(struct table *table, struct table_link *link, uint64_t key);
void table_remove(struct table *table, struct table_link *link);
/* @visit must not change the table, though it may free its link if the table is dropped next. */
void table_visit(struct table *table, void (*visit)(struct table_link *link, void *context),
		 void *context);
/* Empty the table. @release, which may be NULL, gets each link and must not use the table. */
void table_clear(struct table *table, void (*release)(struct table_link *link, void *context),
		 void *context);

/* The same, for members that start with their link and only need free(). */
void table_free_all(struct table *table);

#endif
