/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The index keeps the copy of each hard-linked file of the image, so that all of its names find
 * the copy, whether or not they have been looked up.
 */
#ifndef UNION_INDEX_H
#define UNION_INDEX_H

#include "union/lookup.h"

int index_load(struct unionfs *fs);
/* Under the exclusive tree_lock: move the node's staged copy there. */
int index_add(struct node *node, const struct stage *stage);
/* These two with no lock held. Give the copy this name, if only the image has it so far. */
int index_link_name(struct node *node, struct node *dir, const char *name);
/* The same for the names seen so far, so that the change outlasts a change of the image. */
void index_link_known_names(struct node *node);
/* It had lost its last name, but was still open when its mount ended. The next one removes it. */
bool index_is_unnamed(const struct layer_entry *entry);

/*
 * recount.c. Before the first request: put right the counts of names in @index, and in the layer,
 * of the copies whose origins have changed. If there are any, this walks the whole tree.
 */
int recount_links(struct unionfs *fs, struct layer_listing *index);

#endif
