/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The rights of a request's caller, where the kernel leaves a check to the filesystem and does not
 * send its result. They come from /proc, which is slow. A caller that is not found there has none.
 * Owners are as the tree shows them, before the map of any id-mapped mount. The ids of a caller
 * are IDMAP_NONE if its request has none.
 */
#ifndef TREE_CALLER_H
#define TREE_CALLER_H

#include "tree/tree.h"

/* As the kernel's capable(): in the initial user namespace. */
bool caller_is_capable(const struct tree_caller *caller, int capability);
/* As inode_owner_or_capable(). */
bool caller_may_chmod(const struct tree_caller *caller, const struct attr *attr);
/* For a chown that the kernel has allowed: whether it is known that the caller may not chmod. */
bool caller_may_only_chown(const struct tree_caller *caller, const struct attr *attr);
/* As in_group_or_capable(). */
bool caller_may_setgid(const struct tree_caller *caller, const struct attr *attr);
bool caller_is_in_chown(const struct tree_caller *caller);
/* Take from a list of xattrs, in place, those that it may not see. Returns the new length. */
size_t caller_filter_xattrs(const struct tree_caller *caller, char *names, size_t length);

#endif
