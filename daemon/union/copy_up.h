/* SPDX-License-Identifier: Apache-2.0 */
/* Giving an object of the image a copy in the upper layer. None of these is under tree_lock. */
#ifndef UNION_COPY_UP_H
#define UNION_COPY_UP_H

#include "union/lookup.h"

/* Enough to change its attributes: a file may go on borrowing its bytes. */
int copy_up(struct node *node);
/* The same, but the names of a hard-linked file all stay where they are. */
int copy_up_alone(struct node *node);
/* For a change to its bytes from @offset on. If it still borrows, that goes through partial.h. */
int copy_up_data(struct node *node, uint64_t offset);
/* For a file that is to have @size bytes. @cut says that it was shortened to them. */
int copy_up_resized(struct node *node, uint64_t size, bool *cut);
/* Make the markers of a copy hold under a new name, where the image has @covered or NULL. */
int copy_up_anchor(struct node *node, const struct image_entry *covered);

#endif
