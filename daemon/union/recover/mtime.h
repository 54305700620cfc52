/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The union's use of tree/kept_mtime.h. A lost host has no successor, so a file with a kept mtime
 * is also closed before it is synced, which ends the client's right to write.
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
