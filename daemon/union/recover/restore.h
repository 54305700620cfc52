/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Taking up a predecessor's nodes. That reads nothing for most of them, so a pause does not grow
 * with the tree: a node with a copy stays dormant until it is first used.
 */
#ifndef UNION_RECOVER_RESTORE_H
#define UNION_RECOVER_RESTORE_H

#include "union/node.h"

/* Once the root has its node. A new mount only reads the upper layer's root and index. */
int restore_nodes(struct unionfs *fs);
/* Under tree_lock. If the node is dormant, read the markers of @obj, which is its copy. */
int restore_wake(struct node *node, struct store_obj *obj);

#endif
