/* SPDX-License-Identifier: Apache-2.0 */
/* Passthrough, by which all clones map the same pages of an image's file. */
#ifndef UNION_SHARE_H
#define UNION_SHARE_H

#include "union/node.h"

/* For a reader of an image's file that has been classified. It sets the handle and the backing id. */
void share_open(struct node *node, struct union_reader *reader);
/* Before the bytes may change through @id. -ESTALE: the caller must look the file up again. */
int share_end(struct node *node, uint64_t id);
/* A lookup has found the node, with @attr. */
void share_renew(struct node *node, const struct attr *attr);
/* A name of the node was removed or moved, which the kernel may have seen on the old inode alone. */
void share_note_unnamed(const struct node *node);
/* Forget its opens, and return how many references they held. */
unsigned int share_write_off(struct node *node);
/* Turn the node's attributes into those that are shown under @id. */
void share_adjust(struct node *node, uint64_t id, struct attr *attr);

#endif
