/* SPDX-License-Identifier: Apache-2.0 */
/*
 * CephFS gives a copy the ctime of the moment when its change is applied. The kernel has cached the
 * earlier one of the staged store, so a node keeps that for when the store has forgotten it.
 */
#ifndef UNION_CTIME_H
#define UNION_CTIME_H

#include "union/node.h"

/* Once a predecessor's nodes are there, and before the upper layer is read. */
void ctime_start(struct unionfs *fs, const struct node_list *inherited);
/* Before the nodes are freed. */
void ctime_stop(struct unionfs *fs);
/* Under unionfs.lock. Users are about to see it, or may have. */
void ctime_note(struct node *node, struct timespec ctime);

#endif
