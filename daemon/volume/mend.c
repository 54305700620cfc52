// SPDX-License-Identifier: Apache-2.0
#include "volume/mend.h"

#include "base/array.h"
#include "volume/redo.h"

#define AT_A_TIME 256

void mend_note(struct vnode *node, const struct attr *attr)
{
	node->cell->has_set_mtime = false;
	node->cell->set_mtime = attr->mtime;
	node->cell->has_set_mtime = node->cell->marks.since;
}

void mend_inherit(struct vnode *node)
{
	struct volume *volume = node->volume;
	uint64_t *slot;

	node->is_unmended = node->cell->has_set_mtime;
	slot = node->is_unmended ? array_push(&volume->unmended, &volume->unmended_count) : NULL;
	if (slot)
		*slot = node->cell->id;
}

/* It is then the time of this mount's last write, or a moment before. */
static bool was_moved_by_mds(const struct vnode_cell *cell, const struct attr *attr)
{
	int64_t mtime = vredo_nanoseconds(attr->mtime);

	return mtime > vredo_nanoseconds(cell->set_mtime) && mtime >= cell->marks.since &&
	       mtime <= cell->marks.until;
}

bool mend_node(struct vnode *node, struct store_obj *obj)
{
	struct attr attr;

	if (!node->is_unmended)
		return false;
	guard(&node->volume->mend_lock);
	if (node->is_unmended && !store_stat(obj, &attr) && was_moved_by_mds(node->cell, &attr) &&
	    !store_change(obj, &(struct attr){ .mtime = node->cell->set_mtime }, CHANGE_MTIME))
		store_barrier(obj);
	node->is_unmended = false;
	return true;
}

static uint64_t take_unmended(struct volume *volume)
{
	guard(&volume->lock);
	return volume->unmended_count ? volume->unmended[--volume->unmended_count] : 0;
}

void mend_some(struct volume *volume)
{
	uint64_t id;

	for (int i = 0; i < AT_A_TIME && (id = take_unmended(volume)); i++) {
		autovref struct vref ref = { 0 };

		vref_get(volume, id, &ref);
	}
}
