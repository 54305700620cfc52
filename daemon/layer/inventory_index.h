/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Reading the records of an inventory's index. Nothing in it is trusted: what makes no sense gives
 * -EBADMSG, even under a good checksum.
 */
#ifndef LAYER_INVENTORY_INDEX_H
#define LAYER_INVENTORY_INDEX_H

#include "layer/pages.h"

/* The caller frees one with free(). */
struct inventory_entry {
	struct attr attr; /* but for its device */
	uint64_t body, body_size;
	char start[8]; /* of a file that is not small */
	uint32_t data, data_size; /* of a directory; 0 in the others */
	uint32_t count;
	size_t target_size, xattrs_size;
	const char *target, *xattrs;
	char name[];
};

struct inventory_xattr {
	const char *name, *value;
	size_t size;
};

int inventory_root(struct pages *index, struct inventory_entry **out, struct timespec *sealed);
/* @out becomes NULL if there is no such name. @name need not be terminated. */
int inventory_find(struct pages *index, const struct inventory_entry *dir, const char *name,
		   size_t length, struct inventory_entry **out);
/* Fills all of the @dir->count places of @entries, which start as NULL, or some and fails. */
int inventory_list(struct pages *index, const struct inventory_entry *dir,
		   struct inventory_entry **entries);
/* Steps to the first xattr if @xattr is zeroed, and otherwise to the next. False after the last. */
bool inventory_next_xattr(const struct inventory_entry *entry, struct inventory_xattr *xattr);

#endif
