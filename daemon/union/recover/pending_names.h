/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A name changes in the store first and in the ledger afterwards. So the names that a change is
 * about are noted before it, and a successor looks at those alone. One change is made at a time.
 */
#ifndef UNION_RECOVER_PENDING_NAMES_H
#define UNION_RECOVER_PENDING_NAMES_H

#include "union/node.h"

/* Once a predecessor's nodes and names are there: find out what its last change did. */
int pending_names_open(struct unionfs *fs);
void pending_names_close(struct unionfs *fs);

/* These two under the exclusive tree_lock. */
void pending_names_reset(struct unionfs *fs);
/* The node may gain or lose this name. If it is about to get its copy, that is @copy_ino. */
void pending_names_add(const struct node *node, const struct node *dir, const char *stored,
		       uint64_t copy_ino);

#endif
