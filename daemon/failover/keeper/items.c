// SPDX-License-Identifier: Apache-2.0
#include "failover/keeper/items.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/cleanup.h"
#include "failover/keeper/protocol.h"

/* Of /dev/fuse */
#define FUSE_MINOR 229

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

/* Where the control filesystem is not mounted, root can still reach it. The module has its own. */
static int open_connections(int device)
{
	struct stat st;
	bool is_module = !fstat(device, &st) && minor(st.st_rdev) != FUSE_MINOR;
	autoclose int context = fsopen(is_module ? "fusebpfctl" : "fusectl", FSOPEN_CLOEXEC);
	int fd = -1;

	if (context >= 0 && !fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0))
		fd = fsmount(context, FSMOUNT_CLOEXEC, 0);
	return fd >= 0 ? fd : open("/sys/fs/fuse/connections", O_PATH | O_CLOEXEC);
}

/* Closing may not be enough: a process that tells the kernel of a change has the descriptor too. */
void item_abort_connection(const struct message *item)
{
	autoclose int connections = -1;
	autoclose int fd = -1;
	char path[32];

	if (item->field_count != 2 || !item->fd_count)
		return;
	snprintf(path, sizeof(path), "%u/abort", minor(strtoull(item->fields[1], NULL, 10)));
	connections = open_connections(item->fds[0]);
	fd = openat(connections, path, O_WRONLY | O_CLOEXEC);
	/* In this order, since the number of a mount that has gone may be another's by now. */
	if (fd >= 0 && !poll(&(struct pollfd){ .fd = item->fds[0] }, 1, 0))
		dprintf(fd, "1");
}

void items_clear(struct items *items)
{
	for (struct item *item = TAILQ_FIRST(items), *next; item; item = next) {
		next = TAILQ_NEXT(item, link);
		if (item_has_prefix(item, ITEM_CONNECTION))
			item_abort_connection(&item->message);
		item_free(item);
	}
	TAILQ_INIT(items);
}
