/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Telling BPF where the blocks of a file that borrows are: in the image, or in its copy. Windows
 * change under map_lock, together with the map, so a slow reader cannot bring an old block back.
 */
#ifndef UNION_BLOCKS_WINDOWS_H
#define UNION_BLOCKS_WINDOWS_H

#include "union/node.h"

/* Before the first request. */
void windows_start(struct unionfs *fs);

/* These two with no lock held. The range has been read, or with no bytes is about to be. */
void windows_publish(struct node *node, uint64_t offset, uint64_t end);
/* The copy's file is being closed. The kernel must let go of it too. */
void windows_close_copy(struct node *node);

/* Under copy_lock, before the file's size may change. */
void windows_forget_size(struct node *node);

/* The rest under map_lock. The copy has come to hold every block that has a byte of the range. */
void windows_hold(struct node *node, uint64_t offset, uint64_t end);
/* Send those blocks to the file that is published as windows_copy_id(). */
void windows_redirect(struct node *node, uint64_t offset, uint64_t end);
/* Send them to the daemon. */
void windows_withdraw(struct node *node, uint64_t offset, uint64_t end);
struct fusebpf_data_id windows_copy_id(struct node *node);

#endif
