/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A union as the tree that a session serves, with owners and modes as the mount shows them. The
 * union knows only what the layers store. Over that come the xattrs of override.h, and then the
 * mount's id map. An id that cannot be stored gives -EOVERFLOW.
 */
#ifndef UNION_IDMAP_TREE_H
#define UNION_IDMAP_TREE_H

#include "host/idmap.h"
#include "union/union.h"

/* The tree takes @fs. The other two must outlive it, and may be NULL. */
struct tree *union_tree(struct unionfs *fs, const struct idmap *ids, const char *override_xattr);

#endif
