/* SPDX-License-Identifier: Apache-2.0 */
/* From an inode of the view to its object in CephFS. The caller holds the inode, and no lock. */
#ifndef STAGED_STORED_H
#define STAGED_STORED_H

#include "staged/batch.h"

/* The name under which an inode waits in the log's directory. */
struct held_name {
	char text[MARKER_HEX_SIZE + 2];
};

struct held_name stored_held_name(const struct inode *inode);
/* -ENOENT if CephFS does not have it, yet or any more. */
int stored_find(struct inode *inode, struct store_obj **out);
/* The same, before the applier moves it. Until its last delta goes, nobody has to search again. */
int stored_pin(struct inode *inode, struct store_obj **out);
/*
 * Under its write_lock: make an inode that CephFS does not have, with the mode and the owner in
 * @attr. @dir is where, and is NULL for the log's directory.
 */
int stored_create(struct inode *inode, const struct attr *attr, struct inode *dir, const char *name,
		  struct store_obj **out);
/* Give an empty file that was made in @made_in the layout of the directory that it is meant for. */
int stored_inherit_layout(struct inode *inode, struct store_obj *obj, struct store_obj *made_in);

#endif
