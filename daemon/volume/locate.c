// SPDX-License-Identifier: Apache-2.0
/*
 * From a node to its object. Holding the object is what follows another client's rename, but each
 * costs a descriptor or a capability of the MDS. So only open and recently used nodes hold theirs.
 */
#include "volume/names/names.h"
#include "volume/recover/mtime.h"
#include "volume/node.h"

/* Of files, and again of directories. */
#define RECENT_MAX 1024

static struct vnode_queue *queue_of(struct vnode *node)
{
	return &node->volume->recent[S_ISDIR(node->mode)];
}

static void leave_queue(struct vnode *node)
{
	if (!node->is_recent)
		return;
	TAILQ_REMOVE(&queue_of(node)->nodes, node, recent);
	queue_of(node)->count--;
	node->is_recent = false;
}

void vnode_drop_object(struct vnode *node)
{
	leave_queue(node);
	store_put(take(&node->obj));
	vlisting_put(&node->listing);
}

void vnode_keep_object(struct vnode *node, struct store_obj *obj)
{
	struct vnode_queue *queue = queue_of(node);
	struct vnode *oldest;

	node->obj = node->obj ?: store_get(obj);
	leave_queue(node);
	TAILQ_INSERT_TAIL(&queue->nodes, node, recent);
	node->is_recent = true;
	if (++queue->count <= RECENT_MAX)
		return;
	oldest = TAILQ_FIRST(&queue->nodes);
	if (oldest->is_pinned || oldest->opens)
		leave_queue(oldest);
	else
		vnode_drop_object(oldest);
}

/* It takes @obj, and keeps it if it is the node's. */
static int adopt(struct vnode *node, struct store_obj *obj)
{
	autoput struct store_obj *owned = obj;
	struct attr attr;
	int err = store_stat(obj, &attr);

	if (err)
		return err;
	if (!vnode_matches(node, &attr))
		return -ESTALE;
	guard(&node->volume->lock);
	vnode_keep_object(node, owned);
	return 0;
}

static int try_name(struct vnode *node, struct store_obj *dir, const char *name)
{
	struct store_obj *obj;

	if (!*name)
		return -ESTALE;
	return store_walk(dir, name, &obj) ?: adopt(node, obj);
}

static int try_number(struct vnode *node)
{
	struct store_obj *obj;

	return store_find(node->volume->layer.root, node->cell->ino, &obj) ?: adopt(node, obj);
}

struct search {
	struct vnode *node;
	struct vref *dir;
};

/* Returns 1, which ends the listing, once the node is found. */
static int try_sibling(void *context, const char *name, struct store_obj *obj,
		       const struct attr *attr)
{
	struct search *search = context;

	(void)obj;
	if (!vnode_matches(search->node, attr) || try_name(search->node, search->dir->obj, name))
		return 0;
	vnode_move(search->node, search->dir->node, name);
	return 1;
}

static bool is_missing(int err)
{
	return err == -ENOENT || err == -ESTALE || err == -ENOTDIR;
}

static struct store_obj *held_object(struct vnode *node)
{
	guard(&node->volume->lock);
	if (!node->obj)
		return NULL;
	vnode_keep_object(node, node->obj);
	return store_get(node->obj);
}

/* Its parent has its object, or cannot be found. */
static int search_for(struct vnode *node)
{
	char name[NAME_MAX + 1];
	autovref struct vref dir = { vnode_place(node, name), NULL };
	int err;

	dir.obj = held_object(dir.node);
	err = dir.obj ? try_name(node, dir.obj, name) : -ESTALE;
	if (is_missing(err))
		err = try_number(node);
	if (is_missing(err) && dir.obj)
		err = store_list(dir.obj, try_sibling, &(struct search){ node, &dir }) ?: -ESTALE;
	if (is_missing(err))
		return -ESTALE;
	return err < 0 ? err : 0;
}

/* The highest node above @node, or itself, whose parent has its object or is @lost. */
static struct vnode *next_to_find(struct vnode *node, const struct vnode *lost)
{
	guard(&node->volume->lock);
	while (!node->parent->obj && node->parent != lost)
		node = node->parent;
	node->refs++;
	return node;
}

int vnode_open(struct vnode *node, struct store_obj **out)
{
	autoput_vnode struct vnode *lost = NULL;

	while (!(*out = held_object(node))) {
		autoput_vnode struct vnode *next = next_to_find(node, lost);
		int err = search_for(next);

		if (err && (err != -ESTALE || next == node))
			return err;
		if (err) {
			vnode_put(lost);
			lost = take(&next);
		}
	}
	vmtime_restore(node, *out);
	return 0;
}

int vref_get(struct volume *volume, uint64_t id, struct vref *ref)
{
	return vnode_get(volume, id, &ref->node) ?: vnode_open(ref->node, &ref->obj);
}

void vref_put(struct vref *ref)
{
	store_put(ref->obj);
	vnode_put(ref->node);
}

void vnode_adjust(struct vnode *node, struct attr *attr)
{
	node->mode = attr->mode;
	attr->ino = node->cell->ino;
	/* Any other object may have a verifier there. */
	if (!S_ISCHR(attr->mode) && !S_ISBLK(attr->mode))
		attr->rdev = 0;
	if (node->is_hidden && attr->nlink)
		attr->nlink--;
}

int vref_stat(const struct vref *ref, struct attr *attr)
{
	int err = store_stat(ref->obj, attr);

	if (!err)
		vnode_adjust(ref->node, attr);
	return err;
}
