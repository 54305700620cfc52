/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The open files of a mount's upper layer. They belong to nodes and not to callers, and only the
 * recently used stay open, so a container cannot use up the daemon's descriptors.
 */
#ifndef UNION_HANDLE_H
#define UNION_HANDLE_H

#include "union/node.h"

struct handle {
	struct node *node; /* borrowed */
	struct store_file *file;
};

#define autohandle cleanup(handle_put)

/* Of a node that has a copy. Not under tree_lock. */
int handle_get(struct node *node, struct handle *handle);
void handle_put(struct handle *handle);
/* Its last writer has gone, so its file need not stay open any longer. Not under tree_lock. */
void handle_end_writing(struct node *node);
/* Under unionfs.lock: part the node from its file, which nobody is using. It may be NULL. */
struct store_file *handle_take(struct node *node);

#endif
