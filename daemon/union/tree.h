/* SPDX-License-Identifier: Apache-2.0 */
/* A union, as the tree that a session serves. */
#ifndef UNION_TREE_H
#define UNION_TREE_H

#include "tree/tree.h"
#include "union/union.h"

/* The tree takes @fs, unless this fails. */
int union_tree_new(struct unionfs *fs, struct tree **out);

#endif
