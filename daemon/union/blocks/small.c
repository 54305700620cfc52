// SPDX-License-Identifier: Apache-2.0
#include "union/blocks/small.h"

#include <errno.h>

#include "base/array.h"
#include "union/blocks/partial.h"

/* tenantctl sync completes them all, with a sync for each. */
#define MAX_WAITING 4096
/* The tenant's other mounts wait for their checkpoints meanwhile. */
#define BATCH 256

bool small_may_borrow(struct node *node, uint64_t offset)
{
	struct unionfs *fs = node->fs;

	/* Only the node of an image id is sure to stay until its turn. */
	if (fs->whole_copies || (node->lower && node->lower->data_lost) ||
	    store_traits(fs->upper.root).keeps_order || !image_is_id(node->id) ||
	    !node->borrowed_size || offset < node->borrowed_size)
		return false;
	guard(&fs->lock);
	return node->cell->awaits_completion || fs->small_count < MAX_WAITING;
}

int small_add(struct node *node)
{
	struct unionfs *fs = node->fs;
	uint64_t *slot;
	bool is_crowded;

	pthread_mutex_lock(&fs->lock);
	slot = array_push(&fs->small_ids, &fs->small_count);
	if (slot)
		*slot = node->id;
	node->cell->awaits_completion = slot;
	is_crowded = fs->small_count > MAX_WAITING / 2;
	pthread_mutex_unlock(&fs->lock);
	if (is_crowded && fs->journal)
		journal_hurry(fs->journal);
	return slot ? 0 : -ENOMEM;
}

static uint64_t take_id(struct unionfs *fs)
{
	guard(&fs->lock);
	return fs->small_count ? fs->small_ids[--fs->small_count] : 0;
}

bool small_complete_some(struct unionfs *fs)
{
	for (int i = 0; i < BATCH; i++) {
		autoput_node struct node *node = NULL;
		uint64_t id = take_id(fs), offset = 0;

		if (!id)
			return false;
		if (!node_get(fs, id, &node) && node_has_copy(node) && !node_is_dead(node) &&
		    node_borrows(node))
			partial_fill_some(node, &offset);
		if (node)
			node->cell->awaits_completion = false;
	}
	return true;
}
