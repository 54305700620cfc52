// SPDX-License-Identifier: Apache-2.0
#include "volume/file/pages.h"

#include "cache/cache.h"

/* A local filesystem may give two changes this close together the same times. */
#define TICK_NS 20000000

uint64_t pages_stamp(const struct volume *volume, const struct attr *attr)
{
	if (!volume_traits(volume).is_cephfs &&
	    volume_now() - nanoseconds_of(attr->ctime) < TICK_NS)
		return 0;
	return cache_stamp(attr) ^ attr->size;
}

static bool has_pages(const struct vnode *node)
{
	return node->volume->consistency == CONSISTENCY_CLOSE_TO_OPEN && S_ISREG(node->mode);
}

static struct shown shown_of(const struct vnode *node, const struct attr *attr)
{
	return (struct shown){ .size = attr->size,
			       .mtime = nanoseconds_of(attr->mtime),
			       .stamp = pages_stamp(node->volume, attr),
			       .is_known = true };
}

/* Under volume.lock. */
static bool looks_unchanged(const struct vnode *node, const struct shown *now)
{
	return node->shown.size == now->size && node->shown.mtime == now->mtime;
}

/* Returns whether the file has had a change that the kernel cannot see. */
static bool show(struct vnode *node, struct shown now)
{
	bool looks_same, is_missed;

	guard(&node->volume->lock);
	looks_same = looks_unchanged(node, &now);
	is_missed = node->opens &&
		    (!node->shown.is_known || (looks_same && node->shown.stamp != now.stamp));
	now.may_be_stale = is_missed || (looks_same && node->shown.may_be_stale);
	node->shown = now;
	return is_missed;
}

void pages_check(struct vnode *node, const struct attr *attr)
{
	const struct tree_kernel *kernel = &node->volume->kernel;

	if (has_pages(node) && show(node, shown_of(node, attr)))
		kernel->invalidate(kernel->context, node->cell->id, false);
}

void pages_mark_stale(struct vnode *node, const struct attr *attr)
{
	if (!has_pages(node))
		return;
	guard(&node->volume->lock);
	node->shown = shown_of(node, attr);
	node->shown.may_be_stale = true;
}

bool pages_are_stale(struct volume *volume, uint64_t id)
{
	autovref struct vref ref = { 0 };
	const struct shown *shown;
	struct attr attr;
	struct shown now;

	if (volume->consistency != CONSISTENCY_CLOSE_TO_OPEN)
		return false;
	if (vref_get(volume, id, &ref) || vref_stat(&ref, &attr))
		return true;
	now = shown_of(ref.node, &attr);
	shown = &ref.node->shown;
	guard(&volume->lock);
	if (shown->is_known && !looks_unchanged(ref.node, &now))
		return false;
	return shown->may_be_stale || !now.stamp || shown->stamp != now.stamp;
}

void pages_drop(struct volume *volume, uint64_t id)
{
	autovref struct vref ref = { 0 };
	struct attr attr;
	bool is_known = !vref_get(volume, id, &ref) && !vref_stat(&ref, &attr);
	struct shown before = is_known ? shown_of(ref.node, &attr) : (struct shown){ 0 };

	volume->kernel.invalidate(volume->kernel.context, id, true);
	guard(&volume->lock);
	if (is_known && looks_unchanged(ref.node, &before))
		ref.node->shown = before;
}
