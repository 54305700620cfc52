/* SPDX-License-Identifier: Apache-2.0 */
/* A union, as the tree that a session serves. */
#ifndef UNION_TREE_H
#define UNION_TREE_H

#include "tree/tree.h"
#include "union/idmap/owners.h"

/* The tree takes the union of @owners, unless this fails. The id map must outlive it. */
int union_tree_new(const struct owners *owners, struct tree **out);

#endif
