// SPDX-License-Identifier: Apache-2.0
#include "union/node_name.h"

#include <errno.h>
#include <string.h>

#include "union/node.h"

/* Names past this many are not remembered, which at worst parks a link needlessly. */
#define MAX_NAMES 16

struct node_name *node_name_new(struct unionfs *fs, const char *stored)
{
	struct node_name *name = cell_new(fs->section, sizeof(*name) + strlen(stored) + 1);

	if (!name)
		return NULL;
	name->section = fs->section;
	memcpy(name->stored, stored, strlen(stored) + 1);
	return name;
}

void node_name_drop(struct node_name **name)
{
	if (*name)
		cell_free((*name)->section, *name);
}

static bool name_is(const struct node_name *name, const struct node *dir, const char *stored)
{
	return name->dir == dir && !strcmp(name->stored, stored);
}

void node_add_name(struct node *node, struct node *dir, struct node_name *name)
{
	struct node_name **at = &node->names;
	unsigned int count = 0;

	guard(&node->fs->lock);
	for (; *at && !name_is(*at, dir, name->stored); at = &(*at)->next)
		count++;
	/* A directory that a hostile layer shows twice stays where it was first seen. */
	if (*at || count == (S_ISDIR(node->type) ? 1 : MAX_NAMES)) {
		node_name_drop(&name);
		return;
	}
	name->next = NULL;
	name->node_id = node->id;
	name->dir_id = dir->id;
	cell_show(name, CELL_NAME);
	name->dir = dir;
	dir->refs++;
	*at = name;
}

void node_drop_name(struct node *node, const struct node *dir, const char *stored)
{
	for (struct node_name **at = &node->names; *at; at = &(*at)->next) {
		struct node_name *name = *at;

		if (name_is(name, dir, stored)) {
			*at = name->next;
			cell_hide(name);
			node_put(name->dir);
			node_name_drop(&name);
			return;
		}
	}
}

bool node_is_named(struct node *node)
{
	guard(&node->fs->lock);
	return node->names || node == node->fs->root;
}

static int visit_name(const struct node_name *name)
{
	autofree char *path = node_path(name->dir, name->stored);
	autoput struct store_obj *obj = NULL;

	return path ? store_walk(name->dir->fs->upper.root, path, &obj) : -ENOMEM;
}

void node_unpark(struct node *node)
{
	if (node->parked && node->fs->staged && node->names && visit_name(node->names))
		return;
	if (node->parked && !work_remove(&node->fs->work, node->parked))
		node->parked = 0;
}

bool node_has_other_path(const struct node *node, const struct node *dir, const char *stored)
{
	const struct node_name *first = node->names;

	return node->indexed || node->parked ||
	       (first && (first->next || !name_is(first, dir, stored)));
}

int node_visit_other_path(const struct node *node, const struct node *dir, const char *stored)
{
	autoput struct store_obj *obj = NULL;
	struct unionfs *fs = node->fs;

	if (!fs->staged)
		return 0;
	if (node->indexed)
		return store_walk(fs->index, node->indexed, &obj);
	if (node->parked)
		return store_walk(fs->work.dir, work_text(node->parked).text, &obj);
	return visit_name(name_is(node->names, dir, stored) ? node->names->next : node->names);
}

char *node_path(const struct node *dir, const char *stored)
{
	size_t size = *stored ? strlen(stored) + 1 : 0;
	char *path, *at;

	for (const struct node_name *name = dir->names; name; name = name->dir->names)
		size += strlen(name->stored) + 1;
	path = calloc(1, size + 1);
	if (!path || !size)
		return path;

	at = path + size;
	if (*stored) {
		at -= strlen(stored) + 1;
		*(char *)mempcpy(at, stored, strlen(stored)) = '/';
	}
	for (const struct node_name *name = dir->names; name; name = name->dir->names) {
		at -= strlen(name->stored) + 1;
		*(char *)mempcpy(at, name->stored, strlen(name->stored)) = '/';
	}
	path[size - 1] = 0;
	return path;
}
