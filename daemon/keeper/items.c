// SPDX-License-Identifier: Apache-2.0
#include "keeper/items.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct item *items_find(struct items *items, const char *name)
{
	struct item *item;

	TAILQ_FOREACH(item, items, link)
		if (!strcmp(item->message.fields[0], name))
			break;
	return item;
}

bool item_has_prefix(const struct item *item, const char *prefix)
{
	return !strncmp(item->message.fields[0], prefix, strlen(prefix));
}

static void release(struct message *message, bool borrows_fds)
{
	if (borrows_fds)
		message->fd_count = 0;
	message_free(message);
}

static void item_free(struct item *item)
{
	release(&item->message, item->borrows_fds);
	free(item);
}

int items_put(struct items *items, struct message *message, bool borrows_fds)
{
	struct item *item = message->field_count ? malloc(sizeof(*item)) : NULL;

	if (!item) {
		release(message, borrows_fds);
		return -ENOMEM;
	}
	items_drop(items, message->fields[0]);
	*item = (struct item){ .message = *message, borrows_fds };
	*message = (struct message){ 0 };
	TAILQ_INSERT_TAIL(items, item, link);
	return 0;
}

void items_drop(struct items *items, const char *name)
{
	struct item *item = items_find(items, name);

	if (!item)
		return;
	TAILQ_REMOVE(items, item, link);
	item_free(item);
}

void items_clear(struct items *items)
{
	for (struct item *item = TAILQ_FIRST(items), *next; item; item = next) {
		next = TAILQ_NEXT(item, link);
		item_free(item);
	}
	TAILQ_INIT(items);
}
