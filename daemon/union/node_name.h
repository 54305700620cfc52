/* SPDX-License-Identifier: Apache-2.0 */
/* The names by which a node's copy is reached in the upper layer. */
#ifndef UNION_NODE_NAME_H
#define UNION_NODE_NAME_H

#include "union/fs.h"

/* It holds a reference to its directory, and is a cell of the ledger. */
struct node_name {
	struct node_name *next;
	struct node *dir;
	struct ledger_section *section;
	/* A successor reads only from here on. */
	uint64_t node_id, dir_id;
	char stored[];
};

#define autoname cleanup(node_name_drop)

/* A name is allocated before the change that it records, which must not fail afterwards. */
struct node_name *node_name_new(struct unionfs *fs, const char *stored);
void node_name_drop(struct node_name **name);
/* Under tree_lock. It takes @name. */
void node_add_name(struct node *node, struct node *dir, struct node_name *name);
/* False also while a lookup has entered the node but not yet named it. */
bool node_is_named(struct node *node);
/* These two under the exclusive tree_lock. */
void node_drop_name(struct node *node, const struct node *dir, const char *stored);
void node_unpark(struct node *node);
/* Whether the copy could still be reached without this name. */
bool node_has_other_path(const struct node *node, const struct node *dir, const char *stored);
/* Before such a name goes: a staged store must have seen the path by which the copy is left. */
int node_visit_other_path(const struct node *node, const struct node *dir, const char *stored);

/* Under tree_lock. The path of @stored in @dir; with "" that of @dir. The caller frees it. */
char *node_path(const struct node *dir, const char *stored);

#endif
