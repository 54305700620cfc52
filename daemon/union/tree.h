/* SPDX-License-Identifier: Apache-2.0 */
/* The former interface of idmap/tree.h. */
#ifndef UNION_TREE_H
#define UNION_TREE_H

#include "union/idmap/tree.h"

struct owners {
	struct unionfs *fs;
	const struct idmap *ids;
	const char *override_xattr;
};

static inline int union_tree_new(const struct owners *owners, struct tree **out)
{
	*out = union_tree(owners->fs, owners->ids, owners->override_xattr);
	return 0;
}

#endif
