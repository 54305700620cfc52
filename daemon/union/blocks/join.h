/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Joining the scattered blocks of partial files, by filling the gaps between them from the image.
 * A read is *split* wherever it passes from the copy to the image or back, and each split costs a
 * call. The work itself is union_join().
 */
#ifndef UNION_BLOCKS_JOIN_H
#define UNION_BLOCKS_JOIN_H

#include "union/node.h"

/*
 * A unit with so many runs of its own blocks is *scattered*. Joining fewer gains too little for the
 * space, which this also bounds, at seven times what the unit held.
 */
#define JOIN_MIN_RUNS 16

/* Count @splits of the daemon's reads near @offset, and from now on those of BPF. */
void join_watch(struct node *node, uint64_t offset, unsigned int splits);
/* Under either of the node's locks. Of the unit that has the byte at @offset. */
bool join_is_scattered(const struct node *node, uint64_t offset);

#endif
