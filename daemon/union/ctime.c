// SPDX-License-Identifier: Apache-2.0
#include "union/ctime.h"

#include "base/deadline.h"

void ctime_note(struct node *node, struct timespec ctime)
{
	uint64_t ns = timespec_to_ns(ctime);

	if (ns > node->cell->ctime_ns)
		node->cell->ctime_ns = ns;
}

/* Under unionfs.lock. It takes no reference, since dropping one could call into the store. */
static struct node *peek(struct unionfs *fs, uint64_t upper_ino)
{
	return table_find_entry(&fs->by_ino, upper_ino, struct node, by_ino);
}

static void keep(void *context, uint64_t ino, struct timespec ctime)
{
	struct unionfs *fs = context;
	struct node *node;

	guard(&fs->lock);
	node = peek(fs, ino);
	if (node)
		ctime_note(node, ctime);
}

static void recall(void *context, uint64_t ino, struct timespec *ctime)
{
	struct unionfs *fs = context;
	struct node *node;
	uint64_t ns;

	guard(&fs->lock);
	node = peek(fs, ino);
	ns = node ? node->cell->ctime_ns : 0;
	if (ns)
		*ctime = timespec_of_ns(ns);
}

void ctime_start(struct unionfs *fs, const struct node_list *inherited)
{
	if (!fs->staged ||
	    staged_keep_ctimes(fs->staged, &(struct staged_ctimes){ keep, recall, fs }))
		return;
	/* A ctime that is too old would hide a change, which is worse than one that moves. */
	guard(&fs->lock);
	for (size_t i = 0; i < inherited->count; i++)
		inherited->items[i]->cell->ctime_ns = 0;
}

void ctime_stop(struct unionfs *fs)
{
	if (fs->staged)
		staged_keep_ctimes(fs->staged, NULL);
}
