/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Refusing at the call what CephFS would refuse when it is applied. The calls need staged.lock, and
 * may drop it, so they come before anything is looked up for the change.
 */
#ifndef STAGED_ADMIT_H
#define STAGED_ADMIT_H

#include "staged/view.h"

/* Any change. */
int admit_change(struct staged *store);
/* The same for the rest, which take space. */
int admit_inode(struct staged *store);
/* A change of @size bytes, after which the file is at least @end long. */
int admit_data(struct inode *inode, size_t size, uint64_t end);
int admit_xattr(struct inode *inode, const char *name, size_t size);
/* No lock. */
int admit_statfs(struct staged *store, struct statvfs *st);

#endif
