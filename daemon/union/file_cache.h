/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The open files of a mount's upper layer. They belong to nodes and not to callers, and only the
 * recently used stay open, so a container cannot use up the daemon's descriptors.
 */
#ifndef UNION_FILE_CACHE_H
#define UNION_FILE_CACHE_H

#include "union/node.h"

struct file_ref {
	struct node *node; /* borrowed */
	struct store_file *file;
};

#define autoput_file cleanup(file_cache_put)

/* Of a node that has a copy. Not under tree_lock. @ref is zeroed, or has that file already. */
int file_cache_get(struct node *node, struct file_ref *ref);
void file_cache_put(struct file_ref *ref);
/* Its last writer has gone, so its file need not stay open any longer. Not under tree_lock. */
void file_cache_end_writing(struct node *node);
/* Under unionfs.lock: part the node from its file, which nobody is using. It may be NULL. */
struct store_file *file_cache_take(struct node *node);
/* With no lock held: close what that gave, and keep any error for the next fsync. */
void file_cache_close(struct node *node, struct store_file *file);

#endif
