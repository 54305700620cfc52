/* SPDX-License-Identifier: Apache-2.0 */
/* The copies that a mount has used last, kept open. Requests about one object come in runs. */
#ifndef UNION_RECENT_H
#define UNION_RECENT_H

#include "store/store.h"

#define RECENT_COUNT 6

struct node;

struct recent {
	const struct node *node; /* NULL if the entry is free */
	struct store_obj *obj;
};

/* A new reference to the node's copy, or NULL. */
struct store_obj *recent_get(const struct node *node);
/* @obj is the copy of @node, which the caller holds. */
void recent_add(const struct node *node, struct store_obj *obj);
/* Before the node is freed, and before its copy is removed. */
void recent_drop(const struct node *node);

#endif
