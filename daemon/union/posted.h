/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The union's side of tree/post.h.
 *
 * A post is applied some time after its caller has seen its attributes. So the mtime is set
 * afterwards. No store can be given a ctime, so the node keeps that until it is changed again, or
 * forgotten.
 */
#ifndef UNION_POSTED_H
#define UNION_POSTED_H

#include "tree/post.h"
#include "union/node.h"

extern const struct tree_post_ops union_post_ops;

/* At the start, before any inode number is shown. */
int posted_start(struct unionfs *fs);
/* Whether this thread is applying a post. */
bool posted_is_applying(void);
/* The id of the object that it makes, or 0. */
uint64_t posted_new_id(void);

/* These two do nothing for a post. For a change of the node that a request names. */
void posted_drop_ctime(struct unionfs *fs, uint64_t id);
/* After a change of one that it has reached by a name. */
void posted_note_change(struct node *node);
/* Let BPF post no more changes by this id. */
void posted_revoke_id(const struct node *node);

/* In grant.c */
void grant_get_room(struct tree *tree, struct tree_room *room);
bool grant_get(struct tree *tree, uint64_t id, struct tree_grant *grant);

#endif
