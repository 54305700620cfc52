/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Reading a directory in batches. Unlike store_list(), a batch can start in the middle and keeps no
 * state: an offset stays good while names come and go, and in another process.
 */
#ifndef STORE_NAMES_H
#define STORE_NAMES_H

#include "store/store.h"

/* The offset of a directory's start. Those below are free for "." and "..", which are left out. */
#define STORE_NAMES_START 2

struct store_name {
	char *text;
	uint64_t next; /* the offset that resumes after this name */
	uint64_t dev, ino;
	mode_t type;
};

struct store_names {
	struct store_name *items;
	size_t count;
	bool is_last; /* no name follows these */
};

/* Where a store has no order of its own, listings go by this. Inventories store its values. */
uint64_t store_name_hash(const char *name);

/* At least one name that follows @offset, if there is any. Free @names whatever the result. */
int store_names_read(struct store_obj *dir, uint64_t offset, struct store_names *names);
void store_names_free(struct store_names *names);

/* It takes the device, the number and the type from @attr. */
int store_names_add(struct store_names *names, const char *text, uint64_t next,
		    const struct attr *attr);
void store_names_sort(struct store_names *names);

#endif
