// SPDX-License-Identifier: Apache-2.0
#include "union/object_cache.h"

#include <string.h>

#include "union/node.h"

/* These two under unionfs.lock. The node's place, or else the last one. */
static size_t find(const struct node *node)
{
	size_t at = 0;

	while (at < OBJECT_CACHE_SIZE - 1 && node->fs->objects[at].node != node)
		at++;
	return at;
}

static void put_first(struct cached_object *list, size_t from, struct cached_object entry)
{
	memmove(list + 1, list, from * sizeof(*list));
	list[0] = entry;
}

struct store_obj *object_cache_get(const struct node *node)
{
	struct cached_object *list = node->fs->objects;
	size_t at;

	guard(&node->fs->lock);
	at = find(node);
	if (list[at].node != node)
		return NULL;
	put_first(list, at, list[at]);
	return store_get(list[0].obj);
}

void object_cache_add(const struct node *node, struct store_obj *obj)
{
	autoput struct store_obj *old = NULL;
	struct cached_object *list = node->fs->objects;
	size_t at;

	guard(&node->fs->lock);
	at = find(node);
	old = list[at].obj;
	put_first(list, at, (struct cached_object){ node, store_get(obj) });
}

void object_cache_drop(const struct node *node)
{
	autoput struct store_obj *old = NULL;
	struct cached_object *entry;

	guard(&node->fs->lock);
	entry = &node->fs->objects[find(node)];
	if (entry->node != node)
		return;
	entry->node = NULL;
	old = take(&entry->obj);
}
