// SPDX-License-Identifier: Apache-2.0
#include "volume/recover/mtime.h"

void vmtime_keep(struct vnode *node, const struct attr *attr)
{
	kept_mtime_set(&node->cell->mtime, node->cell->marks.since ? &attr->mtime : NULL);
}

void vmtime_inherit(struct vnode *node)
{
	node->needs_mtime_check = node->cell->mtime.is_set;
	/* If this fails, the check waits for the node's first use. */
	if (node->needs_mtime_check)
		mtime_queue_push(&node->volume->mtime_queue, node->cell->id);
}

/* It is then the time of this mount's last write, or a moment before. */
static bool was_moved_by_mds(const struct vnode_cell *cell, const struct attr *attr)
{
	int64_t mtime = nanoseconds_of(attr->mtime);

	return mtime > nanoseconds_of(cell->mtime.time) && mtime >= cell->marks.since &&
	       mtime <= cell->marks.until;
}

bool vmtime_restore(struct vnode *node, struct store_obj *obj)
{
	struct attr attr;

	if (!node->needs_mtime_check)
		return false;
	guard(&node->volume->mtime_lock);
	if (node->needs_mtime_check && !store_stat(obj, &attr) &&
	    was_moved_by_mds(node->cell, &attr))
		kept_mtime_restore(&node->cell->mtime, obj);
	node->needs_mtime_check = false;
	return true;
}

static void use_node(void *volume, uint64_t id)
{
	autovref struct vref ref = { 0 };

	vref_get(volume, id, &ref);
}

void vmtime_restore_some(struct volume *volume)
{
	mtime_queue_drain(&volume->mtime_queue, use_node, volume);
}
