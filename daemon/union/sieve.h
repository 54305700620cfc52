/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A Bloom filter of the names that the copy of a merged directory has in CephFS. Most names are the
 * image's alone, and are then found without the cluster, even while it is down.
 */
#ifndef UNION_SIEVE_H
#define UNION_SIEVE_H

#include "union/node.h"

/* Under tree_lock, with all that the copy holds. @listing may be NULL. */
void sieve_start(struct node *dir, const struct layer_listing *listing);
/* Before the copy gets the name. */
void sieve_add(struct node *dir, const char *name);
bool sieve_may_have(const struct node *dir, const char *name);

#endif
