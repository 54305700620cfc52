/* SPDX-License-Identifier: Apache-2.0 */
/* Taking a name from an object, as unlink, rmdir and rename do. */
#ifndef UNION_REMOVE_H
#define UNION_REMOVE_H

#include "union/commit.h"

struct removal {
	const struct dentry *dentry;
	bool last; /* no other name leads to the object */
	bool lower_link; /* the name is one that only the image has, of an indexed file */
};

/* readdir.c. Under tree_lock: -ENOTEMPTY if it is a directory that shows a name. */
int readdir_check_empty(struct node *node);
/* With no lock held: a hard-linked file needs a copy, to count its names in. */
int removal_prepare(struct node *node);

/* Under the exclusive tree_lock: before and after the caller's own moves. The second runs it. */
int removal_begin(struct removal *removal, const struct dentry *dentry, struct commit *commit);
int removal_commit(const struct removal *removal, struct commit *commit);

#endif
