/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The union's use of its journal. libcephfs buffers data and attributes, so those are recorded. A
 * local store has them at once, and lacks only the maps of partial files. No lock is held.
 */
#ifndef UNION_RECOVER_REDO_H
#define UNION_RECOVER_REDO_H

#include "union/node.h"

/* After a change, and before it is acknowledged. @file may be NULL. */
int redo_note(struct node *node, struct store_file *file, struct record record, const void *bytes);

/* First in an fsync. It syncs the whole mount if the last change was not a write. */
int redo_sync_attributes(struct node *node);
/* Before and after a sync of the node's file, which makes its records needless. */
uint64_t redo_position(struct node *node);
void redo_mark_synced(struct node *node, uint64_t position);

/* Before a rename, which no crash must keep without the node's earlier data and attributes. */
int redo_write_back(struct node *node);

/* Make a predecessor's changes again. A file for which that fails gives errors. */
int redo_replay(struct unionfs *fs);
void redo_give_up(struct node *node, int err);

#endif
