// SPDX-License-Identifier: Apache-2.0
#include "volume/mend.h"

void mend_note(struct vnode *node, const struct attr *attr)
{
	kept_mtime_set(&node->cell->mtime, node->cell->marks.since ? &attr->mtime : NULL);
}

void mend_inherit(struct vnode *node)
{
	node->is_unmended = node->cell->mtime.is_set;
	/* If this fails, the check waits for the node's first use. */
	if (node->is_unmended)
		mtime_queue_push(&node->volume->mtime_queue, node->cell->id);
}

/* It is then the time of this mount's last write, or a moment before. */
static bool was_moved_by_mds(const struct vnode_cell *cell, const struct attr *attr)
{
	int64_t mtime = vredo_nanoseconds(attr->mtime);

	return mtime > vredo_nanoseconds(cell->mtime.time) && mtime >= cell->marks.since &&
	       mtime <= cell->marks.until;
}

bool mend_node(struct vnode *node, struct store_obj *obj)
{
	struct attr attr;

	if (!node->is_unmended)
		return false;
	guard(&node->volume->mend_lock);
	if (node->is_unmended && !store_stat(obj, &attr) && was_moved_by_mds(node->cell, &attr))
		kept_mtime_restore(&node->cell->mtime, obj);
	node->is_unmended = false;
	return true;
}

static void use_node(void *volume, uint64_t id)
{
	autovref struct vref ref = { 0 };

	vref_get(volume, id, &ref);
}

void mend_some(struct volume *volume)
{
	mtime_queue_drain(&volume->mtime_queue, use_node, volume);
}
