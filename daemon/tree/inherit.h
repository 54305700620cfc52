/* SPDX-License-Identifier: Apache-2.0 */
/* What a new object gets from its directory. @attr starts with the caller's ids and mode. */
#ifndef TREE_INHERIT_H
#define TREE_INHERIT_H

#include "store/store.h"

/* The group of a setgid directory, and for a subdirectory the bit too. */
void inherit_group(struct attr *attr, const struct attr *parent);
/*
 * That, and @umask unless @dir has a default ACL. Returns the size of that ACL, or 0 for none. The
 * caller frees @acl.
 */
ssize_t inherit_from(struct store_obj *dir, mode_t umask, struct attr *attr, char **acl);

#endif
