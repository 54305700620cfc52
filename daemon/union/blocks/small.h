/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A small file is copied whole, which on a local disk takes a sync. An append need not wait for
 * that: its bytes are the copy's own without any map. So the file borrows until the next checkpoint.
 */
#ifndef UNION_BLOCKS_SMALL_H
#define UNION_BLOCKS_SMALL_H

#include "union/node.h"

/* Whether a small file may go on borrowing in spite of a write at @offset. */
bool small_may_borrow(struct node *node, uint64_t offset);
/* Have it completed later. Under copy_lock, or before a successor serves requests. */
int small_add(struct node *node);
/* With no lock held. False once none is left. One that cannot be completed goes on borrowing. */
bool small_complete_some(struct unionfs *fs);

#endif
