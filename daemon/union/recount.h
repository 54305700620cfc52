/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The copy of a hard-linked file goes when its count of names reaches 0. That count is only right
 * for the image in which it was taken, since another may have more links to the file, or fewer.
 */
#ifndef UNION_RECOUNT_H
#define UNION_RECOUNT_H

#include "union/node.h"

/*
 * Before the first request: put right the counts in @index, and in the layer, of the copies whose
 * origins have changed. If there are any, this walks the whole tree.
 */
int recount_links(struct unionfs *fs, struct layer_listing *index);

#endif
