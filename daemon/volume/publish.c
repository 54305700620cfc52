// SPDX-License-Identifier: Apache-2.0
/*
 * A node's attributes are read and published under its lock, and only while nothing is changing it.
 * So a withdrawal can be undone as soon as the change is over, and takes no room for long.
 */
#include "volume/publish.h"

#include <assert.h>
#include <string.h>

#include "volume/names/hidden.h"

static bool has_fast_path(const struct vnode *node)
{
	return node && node->volume->kernel.fast_path;
}

/* Under vnode.lock. */
static void set_publication(struct vnode *node, enum vnode_publication state)
{
	if (state == VNODE_WITHDRAWN)
		assert(node->publication == VNODE_PUBLISHED && node->changers);
	else
		assert(state == VNODE_PUBLISHED && !node->changers);
	node->publication = state;
}

static uint64_t xattr_filter(struct store_obj *obj)
{
	autofree char *names = NULL;
	ssize_t length = store_load_xattr_names(obj, &names);
	uint64_t filter = length < 0 ? UINT64_MAX : 0;
	char name[XATTR_NAME_MAX + 1];

	for (ssize_t at = 0; at < length; at += (ssize_t)strlen(names + at) + 1)
		if (hidden_decode_xattr(names + at, name))
			filter |= fusebpf_xattr_bit(name);
	return filter;
}

/* Under vnode.lock. */
static void publish(const struct vref *ref)
{
	struct vnode *node = ref->node;
	const struct tree_kernel *kernel = &node->volume->kernel;
	struct fusebpf_node facts = { .size = sizeof(facts) };
	struct attr attr;
	int err;

	if (node->changers || vref_stat(ref, &attr) || !attr.nlink)
		return;
	facts.attr = attr_to_stat(&attr);
	facts.btime = attr.btime;
	facts.xattr_filter = xattr_filter(ref->obj);
	if (attr.btime.tv_sec)
		facts.flags |= FUSEBPF_BTIME;
	if (node->cell->has_unseen_opens && !node->lost_flocks)
		facts.flags |= FUSEBPF_OPEN;
	err = fusebpf_publish_node(kernel->fb, node->cell->published_id, &facts);
	if (node->publication == VNODE_WITHDRAWN) {
		/* Or BPF would answer from the old record. */
		if (err)
			return;
		fusebpf_restore_node(kernel->fast_path, node->cell->published_id);
	}
	set_publication(node, VNODE_PUBLISHED);
}

void vpublish_node(const struct vref *ref, bool opens)
{
	if (!has_fast_path(ref->node) || (ref->node->changers && !opens))
		return;
	guard(&ref->node->lock);
	if (opens && !ref->node->is_hidden)
		ref->node->cell->has_unseen_opens = true;
	publish(ref);
}

void vpublish_xattr(const struct vref *ref, const char *name, const char *stored)
{
	autofree char *value = NULL;
	struct vnode *node = ref->node;
	ssize_t size;

	if (!has_fast_path(node) || node->changers)
		return;
	guard(&node->lock);
	publish(ref);
	size = node->changers ? -EBUSY : store_load_xattr(ref->obj, stored, &value);
	if (size < 0)
		return;
	if (!fusebpf_publish_xattr(node->volume->kernel.fb, node->cell->published_id, name,
				   value ?: "", size))
		node->has_published_xattrs = true;
}

struct vnode *vpublish_suspend(struct vnode *node)
{
	/* A successor counts its writers before it has the fast path. */
	if (!node || node->volume->tree.is_shared)
		return NULL;
	guard(&node->lock);
	node->changers++;
	if (has_fast_path(node) && node->publication == VNODE_PUBLISHED) {
		fusebpf_withdraw_node(node->volume->kernel.fast_path, node->cell->published_id,
				      FUSEBPF_ATTR | FUSEBPF_DATA);
		set_publication(node, VNODE_WITHDRAWN);
	}
	return node;
}

void vpublish_resume(struct vnode *node)
{
	autoput struct store_obj *obj = NULL;

	if (!node || node->volume->tree.is_shared)
		return;
	guard(&node->lock);
	assert(node->changers);
	if (!--node->changers && has_fast_path(node) && !vnode_open(node, &obj))
		publish(&(struct vref){ node, obj });
}

/* Publishing a value again would not replace it. Dropping is slow, and seldom needed. */
void vpublish_drop_xattrs(struct vnode *node)
{
	if (!has_fast_path(node))
		return;
	guard(&node->lock);
	if (node->has_published_xattrs)
		fusebpf_drop_nodes(node->volume->kernel.fb, node->cell->published_id,
				   node->cell->published_id);
	node->has_published_xattrs = false;
}

/* Only a deleted node can no longer be reached. Any other is restored when it is next published. */
void vpublish_forget(struct vnode *node)
{
	autoput struct store_obj *obj = NULL;
	struct attr attr;

	if (!has_fast_path(node))
		return;
	guard(&node->lock);
	if (node->publication != VNODE_WITHDRAWN)
		return;
	if (vnode_open(node, &obj) || store_stat(obj, &attr) || !attr.nlink)
		fusebpf_restore_node(node->volume->kernel.fast_path, node->cell->published_id);
}
