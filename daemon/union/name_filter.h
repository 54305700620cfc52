/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A Bloom filter of the names that a merged or a new directory has in the upper layer. Most others
 * are then looked up without the store, even while a cluster is down.
 */
#ifndef UNION_NAME_FILTER_H
#define UNION_NAME_FILTER_H

#include "union/node.h"

/* Under tree_lock, with all that the copy holds. @listing may be NULL. */
void name_filter_start(struct node *dir, const struct layer_listing *listing);
/* Before the copy gets the name. */
void name_filter_add(struct node *dir, const char *name);
bool name_filter_may_have(const struct node *dir, const char *name);

#endif
