/* SPDX-License-Identifier: Apache-2.0 */
/* Copying the bytes that a file borrows from the image. */
#ifndef UNION_FILL_H
#define UNION_FILL_H

#include "union/node.h"

/* The first @size bytes, into @file, which already has that size. Holes stay holes. */
int fill_copy(struct node *node, struct store_file *file, uint64_t size);
/* End the borrowing of a copy that is to have @size bytes, as copy_up_resized(). No lock held. */
int fill_in_place(struct node *node, uint64_t size, bool *cut);
/* Under copy_lock, once the stored mtime of @obj is the true one. */
int fill_release_mtime(struct node *node, struct store_obj *obj);

#endif
