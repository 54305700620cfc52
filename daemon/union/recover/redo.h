/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The union's use of its journal. A store has each change at once, but the map of a partial file
 * may be saved later. Until then the journal has the ranges that it lacks. No lock is held.
 */
#ifndef UNION_RECOVER_REDO_H
#define UNION_RECOVER_REDO_H

#include "union/node.h"

/* After a change to the range, before it is acknowledged. @map_epoch is the node's from before. */
int redo_note(struct node *node, uint32_t map_epoch, uint64_t offset, uint64_t length);

/* Mark a predecessor's ranges again. A file for which that fails gives errors. */
int redo_replay(struct unionfs *fs);
void redo_give_up(struct node *node, int err);

#endif
