// SPDX-License-Identifier: Apache-2.0
#include "union/recent.h"

#include <string.h>

#include "union/node.h"

/* These two under unionfs.lock. The node's place, or else the last one. */
static size_t find(const struct node *node)
{
	size_t at = 0;

	while (at < RECENT_COUNT - 1 && node->fs->recent[at].node != node)
		at++;
	return at;
}

static void put_first(struct recent *list, size_t from, struct recent entry)
{
	memmove(list + 1, list, from * sizeof(*list));
	list[0] = entry;
}

struct store_obj *recent_get(const struct node *node)
{
	struct recent *list = node->fs->recent;
	size_t at;

	guard(&node->fs->lock);
	at = find(node);
	if (list[at].node != node)
		return NULL;
	put_first(list, at, list[at]);
	return store_get(list[0].obj);
}

void recent_add(const struct node *node, struct store_obj *obj)
{
	autoput struct store_obj *old = NULL;
	struct recent *list = node->fs->recent;
	size_t at;

	guard(&node->fs->lock);
	at = find(node);
	old = list[at].obj;
	put_first(list, at, (struct recent){ node, store_get(obj) });
}

void recent_drop(const struct node *node)
{
	autoput struct store_obj *old = NULL;
	struct recent *entry;

	guard(&node->fs->lock);
	entry = &node->fs->recent[find(node)];
	if (entry->node != node)
		return;
	entry->node = NULL;
	old = take(&entry->obj);
}
