/* SPDX-License-Identifier: Apache-2.0 */
/* Opening files: the handles that the kernel gets, and the two kinds of passthrough. */
#ifndef UNION_OPEN_H
#define UNION_OPEN_H

#include "union/node.h"

/* The low bits of a handle. A writer's number is above them. */
enum handle_kind {
	HANDLE_STATELESS,
	HANDLE_WRITER,
	HANDLE_UPPER, /* these two by passthrough to the upper layer */
	HANDLE_UPPER_WRITER,
	HANDLE_PLAIN, /* an ordinary open of an image's file that could be shared */
	HANDLE_SHARED, /* by passthrough to an image's file */
	HANDLE_LOCAL_WRITER, /* of a file that has all its bytes in a local upper layer */
};

/* The writers of a file are numbered from 1. A reader has 0. */
uint64_t open_writer_number(uint64_t handle);

/* share.c. For any reader. It leaves @opened alone unless the file may be shared. */
void share_open(struct node *node, struct tree_opened *opened);
/* Count the close of a HANDLE_PLAIN if @is_plain, and otherwise of an open with a backing id. */
void share_close(struct node *node, bool is_plain);
/* Before the bytes may change. -ETXTBSY: this mount has the file open for passthrough. */
int share_prepare_write(struct node *node);
/* Forget its opens, and return how many references they held. */
unsigned int share_drop_opens(struct node *node);

/* upper_passthrough.c. Returns the backing id, or 0 for an ordinary open. @flags are open()'s. */
int upper_passthrough_open(struct node *node, int flags);

#endif
