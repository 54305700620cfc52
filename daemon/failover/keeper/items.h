/* SPDX-License-Identifier: Apache-2.0 */
/* The items that a keeper holds, as both sides list them. */
#ifndef FAILOVER_KEEPER_ITEMS_H
#define FAILOVER_KEEPER_ITEMS_H

#include <sys/queue.h>

#include "proto/message.h"

struct item {
	TAILQ_ENTRY(item) link;
	struct message message;
	bool borrows_fds;
};

TAILQ_HEAD(items, item);

struct item *items_find(struct items *items, const char *name);
bool item_has_prefix(const struct item *item, const char *prefix);
void item_abort_connection(const struct message *item);
/* It takes @message, which is as one that was received, whatever the result. */
int items_put(struct items *items, struct message *message, bool borrows_fds);
void items_drop(struct items *items, const char *name);
/* It aborts the connections first. */
void items_clear(struct items *items);

#endif
