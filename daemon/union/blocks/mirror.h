/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A copy that cannot be a backing file, as one in CephFS cannot, may have a mirror: a sparse file
 * in memory with short runs of its own blocks that the daemon has read. BPF reads those there.
 */
#ifndef UNION_BLOCKS_MIRROR_H
#define UNION_BLOCKS_MIRROR_H

#include "union/file_cache.h"

/* With no lock held: as store_read(), of bytes that are the copy's own. */
ssize_t mirror_read_through(const struct file_ref *ref, void *buffer, size_t size, uint64_t offset);
/* Under copy_lock, before the copy's bytes change. */
void mirror_invalidate(struct node *node, uint64_t offset, uint64_t end);
/* Under map_lock. The caller drops what is published of it. */
void mirror_free(struct node *node);

#endif
