/* SPDX-License-Identifier: Apache-2.0 */
/* The ids inside xattrs: the named entries of an ACL, and the root that a capability is for. */
#ifndef HOST_IDXATTR_H
#define HOST_IDXATTR_H

#include <sys/types.h>

#include "host/idmap.h"

bool idxattr_has_ids(const char *name);
/*
 * Translate the value of such an xattr for the side @to, and return its size. The caller frees
 * @out. -EOVERFLOW: it has an id that cannot be stored.
 */
ssize_t idxattr_translate(const struct idmap *map, enum id_side to, const char *name,
			  const void *value, size_t size, char **out);

#endif
