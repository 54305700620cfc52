// SPDX-License-Identifier: Apache-2.0
#include "staged/view.h"

#include <search.h>
#include <string.h>
#include <sys/param.h>

/* With an entry, and what the allocator adds. */
#define INODE_BYTES 512
/* Idle inodes may take this fraction of the backlogs' limit, besides it. */
#define IDLE_DIVISOR 16

struct inode *view_find(struct staged *store, uint64_t number)
{
	return table_find_entry(&store->inodes, number, struct inode, link);
}

void inode_set_attr(struct inode *inode, const struct attr *attr)
{
	inode->attr = *attr;
	inode->attr.dev = inode->store->upper->dev;
	inode->attr.ino = inode_number(inode);
	/* As CephFS, which does not know where the holes are. */
	inode->attr.blocks = howmany(attr->size, S_BLKSIZE);
}

struct inode *view_add(struct staged *store, const struct attr *attr, const char *target,
		       size_t target_size)
{
	autofree char *text = S_ISLNK(attr->mode) ? strndup(target, target_size) : NULL;
	struct inode *inode = text || !S_ISLNK(attr->mode) ? malloc(sizeof(*inode)) : NULL;

	if (!inode)
		return NULL;
	*inode = (struct inode){ .store = store,
				 .type = attr->mode & S_IFMT,
				 .target = take(&text),
				 .holds = 1,
				 .write_lock = PTHREAD_MUTEX_INITIALIZER,
				 .data.frontier = attr->size };
	TAILQ_INIT(&inode->deltas);
	table_add(&store->inodes, &inode->link, attr->ino);
	inode_set_attr(inode, attr);
	return inode;
}

static void inode_free(struct table_link *link, void *context)
{
	struct inode *inode = container_of(link, struct inode, link);

	(void)context;
	tdestroy(inode->entries.tree, free);
	store_put(inode->stored);
	xattrs_free(&inode->xattrs);
	free(inode->target);
	free(inode);
}

struct inode *inode_hold(struct inode *inode)
{
	struct staged *store = inode->store;

	if (!inode->holds++) {
		TAILQ_REMOVE(&store->idle, inode, age);
		store->idle_bytes -= inode->idle_bytes;
		store->room->idle_bytes -= inode->idle_bytes;
	}
	return inode;
}

void inode_release(struct inode *inode)
{
	struct staged *store = inode ? inode->store : NULL;

	if (!inode || --inode->holds)
		return;
	if (LIST_EMPTY(&inode->names)) {
		table_remove(&store->inodes, &inode->link);
		inode_free(&inode->link, NULL);
		return;
	}
	inode->idle_bytes =
		INODE_BYTES + inode->xattrs.size + (inode->target ? inode->attr.size : 0);
	store->idle_bytes += inode->idle_bytes;
	store->room->idle_bytes += inode->idle_bytes;
	TAILQ_INSERT_TAIL(&store->idle, inode, age);
}

static int compare_entries(const void *first, const void *second)
{
	return strcmp(((const struct dir_entry *)first)->name,
		      ((const struct dir_entry *)second)->name);
}

struct dir_entry *entry_find(struct inode *dir, const char *name)
{
	struct dir_entry **found =
		tfind(&(struct dir_entry){ .name = name }, &dir->entries.tree, compare_entries);

	return found ? *found : NULL;
}

static struct dir_entry *entry_new(struct inode *dir, const char *name)
{
	autofree struct dir_entry *entry = malloc(sizeof(*entry) + strlen(name) + 1);

	if (!entry)
		return NULL;
	*entry =
		(struct dir_entry){ .name = memcpy(entry + 1, name, strlen(name) + 1), .dir = dir };
	return tsearch(entry, &dir->entries.tree, compare_entries) ? take(&entry) : NULL;
}

/* The caller holds the directory, and the inode that the entry leads to. */
static void entry_point(struct dir_entry *entry, struct inode *inode)
{
	struct inode *dir = entry->dir;

	if (entry->inode) {
		LIST_REMOVE(entry, alias);
		dir->entries.count--;
		dir->holds--;
	}
	entry->inode = inode;
	if (inode) {
		LIST_INSERT_HEAD(&inode->names, entry, alias);
		dir->entries.count++;
		dir->holds++;
	}
}

struct dir_entry *entry_set(struct inode *dir, const char *name, struct inode *inode)
{
	struct dir_entry *entry = entry_find(dir, name) ?: entry_new(dir, name);

	if (entry)
		entry_point(entry, inode);
	return entry;
}

static void entry_free(struct dir_entry *entry)
{
	tdelete(entry, &entry->dir->entries.tree, compare_entries);
	free(entry);
}

void entry_settle(struct dir_entry *entry)
{
	entry->change = NULL;
	if (!entry->inode)
		entry_free(entry);
}

static void evict(struct inode *inode)
{
	inode_hold(inode);
	for (struct dir_entry *entry = LIST_FIRST(&inode->names), *next; entry; entry = next) {
		autorelease struct inode *dir = inode_hold(entry->dir);

		next = LIST_NEXT(entry, alias);
		dir->entries.is_complete = false;
		dir->entries.evictions++;
		entry_point(entry, NULL);
		entry_free(entry);
	}
	inode_release(inode);
}

void view_trim(struct staged *store)
{
	struct staged_room *room = store->room;
	uint64_t budget = room->limit / IDLE_DIVISOR;

	while (room->idle_bytes > budget && store->idle_bytes > budget / room->stores)
		evict(TAILQ_FIRST(&store->idle));
}

uint64_t view_capacity(const struct staged *store)
{
	const struct staged_room *room = store->room;
	uint64_t budget = room->limit / IDLE_DIVISOR, others = room->idle_bytes - store->idle_bytes;

	return MAX(budget - MIN(others, budget), budget / room->stores) / INODE_BYTES;
}

void view_free(struct staged *store)
{
	store->room->idle_bytes -= store->idle_bytes;
	table_clear(&store->inodes, inode_free, NULL);
}
