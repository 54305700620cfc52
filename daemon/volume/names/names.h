/* SPDX-License-Identifier: Apache-2.0 */
/* The operations of tree.h on names. */
#ifndef VOLUME_NAMES_NAMES_H
#define VOLUME_NAMES_NAMES_H

#include "volume/node.h"

/* What a name leads to. */
struct found {
	struct vref ref; /* it has no node if the kernel does not know the object */
	struct attr attr; /* as stored */
};

/* A name in a directory, and what it leads to. */
struct dentry {
	struct vref dir;
	const char *name;
	struct found found;
};

#define autofound cleanup(found_put)
#define autodentry cleanup(dentry_put)

/* names.c */
int names_find(const struct vref *dir, const char *name, struct found *found);
/* Whether users may make something of that name. */
int names_check_new(const struct volume *volume, const char *name);
/* As store_create() and store_link(). A successor removes any temporary name that they leave. */
int names_create(const struct vref *dir, const char *name, const struct attr *attr,
		 const char *target, struct store_obj **out);
int names_link(struct store_obj *obj, const struct vref *dir, const char *name);
int volume_lookup(struct tree *tree, struct tree_name name, struct tree_entry *entry);
void volume_forget(struct tree *tree, uint64_t id, uint64_t lookups);
int volume_create(struct tree *tree, const struct tree_caller *caller, struct tree_name name,
		  const struct tree_object *object, struct tree_entry *entry);
int volume_link(struct tree *tree, uint64_t id, struct tree_name name, struct tree_entry *entry);

/* list.c. *@listing may be NULL, and becomes that. */
void vlisting_put(struct vlisting **listing);
int volume_list(struct tree *tree, uint64_t dir, uint64_t offset, tree_visit_t *visit,
		void *context);

/* noreplace.c */
int volume_rename_noreplace(struct tree *tree, struct tree_name from, struct tree_name to,
			    struct tree_retry_note retry_note);

/* remove.c */
int volume_remove(struct tree *tree, struct tree_name name, bool is_dir);
int volume_rename(struct tree *tree, struct tree_name from, struct tree_name to, unsigned int flags,
		  uint64_t rehomed[2]);

static inline void found_put(struct found *found)
{
	vref_put(&found->ref);
}

static inline void found_clear(struct found *found)
{
	found_put(found);
	*found = (struct found){ 0 };
}

static inline void dentry_put(struct dentry *dentry)
{
	found_put(&dentry->found);
	vref_put(&dentry->dir);
}

#endif
