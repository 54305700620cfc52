/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Owners, modes and the types of special files that are kept in an xattr, as podman's force_mask
 * stores them. These stand in for the union_*() functions of the same names.
 */
#ifndef UNION_IDMAP_OVERRIDE_H
#define UNION_IDMAP_OVERRIDE_H

#include "union/union.h"

struct override {
	struct unionfs *fs;
	const char *xattr;
};

/* Correct the attributes that the union has given for @id. -EIO: its xattr is damaged. */
int override_apply(const struct override *override, uint64_t id, struct attr *attr);
/* The same for an object of a layer, with no union. */
int override_apply_stored(const struct override *override, struct store_obj *obj,
			  struct attr *attr);
int override_setattr(const struct override *override, uint64_t id, struct attr *attr,
		     unsigned int what);
int override_create(const struct override *override, const struct tree_caller *caller,
		    struct tree_name name, const struct tree_object *object,
		    struct tree_entry *entry);
/* Whether users can neither see nor set this xattr. */
bool override_hides(const struct override *override, const char *name);

#endif
