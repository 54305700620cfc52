/* SPDX-License-Identifier: Apache-2.0 */
/* The copies that a mount has used last, kept open. Requests about one object come in runs. */
#ifndef UNION_OBJECT_CACHE_H
#define UNION_OBJECT_CACHE_H

#include "store/store.h"

#define OBJECT_CACHE_SIZE 6

struct node;

struct cached_object {
	const struct node *node; /* NULL if the entry is free */
	struct store_obj *obj;
};

/* A new reference to the node's copy, or NULL. */
struct store_obj *object_cache_get(const struct node *node);
/* @obj is the copy of @node, which the caller holds. */
void object_cache_add(const struct node *node, struct store_obj *obj);
/* Before the node is freed, and before its copy is removed. */
void object_cache_drop(const struct node *node);

#endif
