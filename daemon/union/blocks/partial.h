/* SPDX-License-Identifier: Apache-2.0 */
/* Changing the bytes of a copy that borrows, or did a moment ago. No lock is held. */
#ifndef UNION_BLOCKS_PARTIAL_H
#define UNION_BLOCKS_PARTIAL_H

#include "union/file_cache.h"

/* Whether a file that would borrow @size bytes is better off partial than whole. */
bool partial_suits(const struct unionfs *fs, uint64_t size);

ssize_t partial_write(const struct file_ref *ref, typeof(store_write) *writer, const void *buffer,
		      size_t size, uint64_t offset);
int partial_allocate(const struct file_ref *ref, int mode, uint64_t offset, uint64_t length);
/* Mark the blocks of a change that a predecessor has made. */
int partial_hold(struct node *node, uint64_t offset, uint64_t end);
/* Make it ready to have @size bytes. @cut says that it was shortened to them. */
int partial_resize(struct node *node, uint64_t size, bool *cut);
/* Under copy_lock, for a loaded map: copy what these blocks borrow, and save the map. */
int partial_fill_range(const struct file_ref *ref, uint64_t offset, uint64_t end);
/* Copy the next bytes that it borrows, and move @offset past them. The last call makes it whole. */
int partial_fill_some(struct node *node, uint64_t *offset);

#endif
