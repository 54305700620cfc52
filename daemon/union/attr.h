/* SPDX-License-Identifier: Apache-2.0 */
/* Changing an object's attributes and xattrs, and listing those. Owners are as they are stored. */
#ifndef UNION_ATTR_H
#define UNION_ATTR_H

#include "union/union.h"

/* @what is a set of CHANGE_* flags. @attr becomes the result. */
int union_setattr(struct unionfs *fs, uint64_t id, struct attr *attr, unsigned int what);
/* It allocates, unless the result is empty. */
ssize_t union_listxattr(struct unionfs *fs, uint64_t id, char **names);
int union_setxattr(struct unionfs *fs, uint64_t id, const char *name, const void *value,
		   size_t size, int flags);

#endif
