/* SPDX-License-Identifier: Apache-2.0 */
/* Reading what the view lacks from the tree in CephFS. */
#ifndef STAGED_LOAD_H
#define STAGED_LOAD_H

#include "staged/view.h"

/* No lock. The inode for one of the two roots, held. */
int load_root(struct staged *store, struct store_obj *obj, struct inode **out);
/*
 * The next three need staged.lock. They may drop it, but an answer holds when they return.
 * @out is held.
 */
int load_name(struct inode *dir, const char *name, struct inode **out);
/* -ENOTEMPTY or 0. */
int load_check_empty(struct inode *dir);
/* Try to make a directory complete, by loading at most @budget entries. */
void load_dir(struct inode *dir, uint64_t budget);
/* No lock, and none is held for a visit. A result other than 0 ends the listing. */
typedef int load_visit_t(void *context, const char *name, struct inode *inode);
int load_list(struct inode *dir, load_visit_t *visit, void *context);

#endif
