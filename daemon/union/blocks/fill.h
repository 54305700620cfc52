/* SPDX-License-Identifier: Apache-2.0 */
/* Copying the bytes that a file borrows from the image. All of these are under copy_lock. */
#ifndef UNION_BLOCKS_FILL_H
#define UNION_BLOCKS_FILL_H

#include "union/node.h"

/* The first @size bytes, into the new @file, which already has that size. Holes stay holes. */
int fill_copy(struct node *node, struct store_file *file, uint64_t size);
/* What a loaded copy borrows of the range, in a way that users do not see. It marks nothing. */
int fill_range(struct node *node, uint64_t offset, uint64_t end);
/* End the borrowing of a copy that has every byte. */
int fill_finish(struct node *node);
/* Both, for all of a copy that is loaded or has no bytes to borrow. */
int fill_whole(struct node *node);

/* Give an unsized copy its length. */
int fill_store_size(struct node *node, uint64_t size);
/* Once the stored mtime of @obj is the true one, or is about to be set. */
int fill_release_mtime(struct node *node, struct store_obj *obj);

#endif
