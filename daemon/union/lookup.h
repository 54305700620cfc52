/* SPDX-License-Identifier: Apache-2.0 */
/* Looking up a name, in the upper layer and then the image, and tracing a copy to its origin. */
#ifndef UNION_LOOKUP_H
#define UNION_LOOKUP_H

#include "union/node.h"

/* What a name in a directory stands for, if anything. */
struct dentry {
	struct node *dir; /* borrowed */
	const char *name;
	char stored[NAME_MAX + 1];
	const struct image_entry *lower; /* what the image has there, shown or not */
	bool occupied; /* the upper layer has an object there, or a whiteout */
	uint64_t upper_ino;
	struct node *node; /* NULL if the name is missing */
};

#define autodentry cleanup(dentry_close)

#define UNPROVEN_MESSAGE "its origin has changed or gone, or was copied; see tenantctl check"

/* How an object of the upper layer relates to the image. */
struct lineage {
	uint64_t ino; /* as users see it */
	const struct image_entry *lower;
};

/* Under tree_lock. Call dentry_close() whatever the result. */
int dentry_open(struct dentry *dentry, struct node *dir, const char *name);
/* The same, but -ENOENT if the name is missing; or -EEXIST if it is not. */
int dentry_open_present(struct dentry *dentry, struct node *dir, const char *name);
int dentry_open_missing(struct dentry *dentry, struct node *dir, const char *name);
/*
 * As dentry_open() into a closed @dentry, for a name that the same request has opened before. The
 * kernel's lock on the directory has kept other requests from taking its object away.
 */
int dentry_reopen(struct dentry *dentry, const struct dentry *earlier);
void dentry_close(struct dentry *dentry);
/* Under tree_lock, before the upper layer gets or loses @name. */
void dentry_note_change(struct node *dir, const char *name);
/* Take the name from the fast path, before a change that users see. */
void dentry_withdraw(const struct dentry *dentry);
/* Give it back, if a removal has left nothing of it in either layer. */
void dentry_restore(const struct dentry *dentry);

/* What users see of an object of the upper layer that stands for nothing in the image. @marks is NULL for one that was not made by a post. */
uint64_t lineage_own_number(const struct unionfs *fs, uint64_t upper_ino,
			    const struct marks *marks);
/* @parent is what the directory of @entry merges with, or NULL. */
int lineage_trace(struct unionfs *fs, const struct image_entry *parent,
		  const struct layer_entry *entry, struct lineage *lineage);
/* For a node that is new or dormant. */
void node_take_marks(struct node *node, const struct layer_entry *entry);
/* Whether it is time for proof_supply(). */
bool lineage_lacks_proof(const struct layer_entry *entry, const struct lineage *lineage);
/* A node for @entry, which is not yet entered. */
struct node *lineage_new_node(struct unionfs *fs, uint64_t id, const struct layer_entry *entry,
			      const struct lineage *lineage);
/* Take in what the upper layer already holds in @obj, the copy of the directory @node. */
int lookup_scan_dir(struct node *node, struct store_obj *obj);

#endif
