/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The tree that a layer's entries describe, in memory. Every rule of the format is applied here,
 * before anything is stored. So a store is only ever asked for a new name in a directory that was
 * just made, and no entry can lead it elsewhere.
 */
#ifndef IMAGES_PLAN_H
#define IMAGES_PLAN_H

#include "manifest.h"

/* The most that one byte between holes may take in a store. */
#define PLAN_GRAIN (64 << 10)

struct plan_xattr {
	char *name; /* as stored */
	void *value;
	size_t size;
};

struct plan_node {
	struct plan_node *parent; /* NULL for the root */
	void *children; /* a tsearch() tree of their names */
	struct plan_node *inode; /* the node that has the rest: itself, unless it is a hard link */
	/* An inode's names that are not replaced. It need not be one of them. */
	struct plan_node *first_name, *next_name;
	uint64_t entry; /* its number in the stream */
	uint64_t size, rdev;
	uint32_t mode, uid, gid, depth;
	struct timespec atime, mtime;
	char *target;
	struct plan_xattr *xattrs;
	size_t xattr_count;
	bool is_whiteout, is_replaced;
	bool is_implied; /* a directory without an entry, whose attributes lower layers give */
	bool hides; /* what lower layers have at its name */
	char name[]; /* as stored */
};

/* A zeroed one may be freed. */
struct plan {
	struct plan_node **nodes; /* in the order of the stream, so the root is first */
	size_t count;
	uint64_t size; /* of the stream, uncompressed */
	uint64_t dropped_xattrs;
};

int plan_make(struct plan *plan, struct source *source, const struct manifest_layer *layer,
	      struct budget *budget, struct error *error);
void plan_free(struct plan *plan);
/* From the root, of which it is empty. The caller frees it. */
char *plan_path(const struct plan_node *node);

#endif
