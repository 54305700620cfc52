/* SPDX-License-Identifier: Apache-2.0 */
/* Passthrough, by which all clones map the same pages of an image's file. */
#ifndef UNION_SHARE_H
#define UNION_SHARE_H

#include "union/node.h"

/* For a reader of an image's file that has been classified. It sets the handle and the backing id. */
void share_open(struct node *node, struct union_reader *reader);
/* Before the bytes may change. -ETXTBSY: this mount has the file open for passthrough. */
int share_prepare_write(struct node *node);
/* Forget its opens, and return how many references they held. */
unsigned int share_drop_opens(struct node *node);

#endif
