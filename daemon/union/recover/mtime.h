/* SPDX-License-Identifier: Apache-2.0 */
/*
 * When a client dies, the MDS raises the mtime of each file that it may have been writing to that of
 * the file's data, synced or not. So an mtime that was set after the last write is kept in the
 * ledger, and a successor puts it back: at the file's first use, or else at a checkpoint. A lost host
 * has no successor, so such a file is also closed before it is synced, which ends the right to write.
 */
#ifndef UNION_RECOVER_MTIME_H
#define UNION_RECOVER_MTIME_H

#include "union/node.h"

/* With NULL, a write has just moved it. */
void mtime_keep(struct node *node, const struct timespec *mtime);
/* For a node that has just been taken up. */
int mtime_inherit(struct node *node);
/* Before such a node's first use. @obj is its copy. */
int mtime_restore(struct node *node, struct store_obj *obj);
/* With no lock held. False once none is left. */
bool mtime_restore_some(struct unionfs *fs);
/* These two with no lock held, before a sync of the store. The second spares what a writer has. */
void mtime_close_file(struct node *node);
void mtime_close_files(struct unionfs *fs);

#endif
