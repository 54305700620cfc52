/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Owners and modes as a mount shows them. The union knows only what the layers store. Over that
 * come the xattrs of override.h, and then the mount's id map.
 */
#ifndef UNION_IDMAP_OWNERS_H
#define UNION_IDMAP_OWNERS_H

#include "host/idmap.h"
#include "tree/tree.h"
#include "union/union.h"

struct owners {
	struct unionfs *fs;
	const struct idmap *ids; /* may be NULL */
	const char *override_xattr; /* likewise */
};

/* Turn the attributes that the union has given for @id into those to show. */
int owners_show(const struct owners *owners, uint64_t id, struct attr *attr);
/* The same for an entry, which is forgotten if that fails. */
int owners_show_entry(const struct owners *owners, struct tree_entry *entry);

/* As the union_*() functions, with ids as they are shown. -EOVERFLOW: one cannot be stored. */
int owners_create(const struct owners *owners, const struct tree_caller *caller,
		  struct tree_name name, const struct tree_object *object,
		  struct tree_entry *entry);
int owners_setattr(const struct owners *owners, const struct tree_caller *caller, uint64_t id,
		   struct attr *attr, unsigned int what);
ssize_t owners_getxattr(const struct owners *owners, uint64_t id, const char *name, char **value);
ssize_t owners_listxattr(const struct owners *owners, uint64_t id, char **names);
int owners_setxattr(const struct owners *owners, const struct tree_caller *caller, uint64_t id,
		    const char *name, const void *value, size_t size, int flags);
int owners_removexattr(const struct owners *owners, uint64_t id, const char *name);

#endif
