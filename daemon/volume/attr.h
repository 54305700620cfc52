/* SPDX-License-Identifier: Apache-2.0 */
/* The operations of tree.h on attributes, xattrs and link targets. */
#ifndef VOLUME_ATTR_H
#define VOLUME_ATTR_H

#include "volume/node.h"

int volume_getattr(struct tree *tree, uint64_t id, struct attr *attr);
int volume_setattr(struct tree *tree, const struct tree_caller *caller, struct tree_file file,
		   struct attr *attr, unsigned int what);
int volume_readlink(struct tree *tree, uint64_t id, char target[PATH_MAX]);
ssize_t volume_getxattr(struct tree *tree, uint64_t id, const char *name, char **value);
ssize_t volume_listxattr(struct tree *tree, uint64_t id, char **names);
int volume_setxattr(struct tree *tree, const struct tree_caller *caller, uint64_t id,
		    const char *name, const void *value, size_t size, int flags);
int volume_removexattr(struct tree *tree, uint64_t id, const char *name);

/* Under vnode.lock. Before a direct write the kernel leaves the set-id bits and capabilities. */
int attr_drop_privileges(const struct vref *ref, const struct tree_caller *caller);

#endif
