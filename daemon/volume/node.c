// SPDX-License-Identifier: Apache-2.0
/* The table of nodes. One lives while the kernel has it, or while something refers to it. */
#include "volume/node.h"

#include <assert.h>
#include <string.h>
#include <sys/param.h>
#include <xxhash.h>

#include "volume/names/hidden.h"

#define vnode_by(link, member) container_of(link, struct vnode, member)

/* Hashed numbers run from here to 2^53, up to which a double tells all integers apart. */
#define HASHED_INO (1ULL << 52)

uint64_t volume_ino(const struct volume *volume, uint64_t dev, uint64_t ino)
{
	/* Subvolumes repeat numbers. The volume's own device may have another after a reboot. */
	uint64_t seed = dev == volume->layer.dev ? 0 : dev;

	if (dev == volume->layer.dev && ino < HASHED_INO)
		return ino;
	return HASHED_INO | XXH3_64bits_withSeed(&ino, sizeof(ino), seed) % HASHED_INO;
}

/* Under volume.lock. It takes @cell. */
static struct vnode *vnode_of(struct volume *volume, struct vnode_cell *cell)
{
	struct vnode *node = malloc(sizeof(*node));
	struct table_link *rival = table_find(&volume->by_ino, cell->ino);

	if (!node) {
		cell_free(volume->section, cell);
		return NULL;
	}
	*node = (struct vnode){ .volume = volume,
				.cell = cell,
				.mode = cell->type,
				.lock = PTHREAD_MUTEX_INITIALIZER,
				.locksets_lock = PTHREAD_MUTEX_INITIALIZER };
	table_add(&volume->by_id, &node->by_id, cell->id);
	/* Of two objects with one number, the older is gone. */
	if (rival &&
	    nanoseconds_of(vnode_by(rival, by_ino)->cell->btime) > nanoseconds_of(cell->btime))
		return node;
	if (rival)
		table_remove(&volume->by_ino, rival);
	table_add(&volume->by_ino, &node->by_ino, cell->ino);
	return node;
}

/* Under volume.lock. */
static struct vnode *vnode_new(struct volume *volume, const struct attr *attr)
{
	struct vnode_cell *cell = cell_new(volume->section, sizeof(*cell));

	if (!cell)
		return NULL;
	cell->published_id = ++volume->last_id;
	cell->id = volume->root ? cell->published_id : TREE_ROOT_ID;
	cell->ino = volume_ino(volume, attr->dev, attr->ino);
	cell->btime = attr->btime;
	cell->type = attr->mode & S_IFMT;
	cell_show(cell, CELL_NODE);
	return vnode_of(volume, cell);
}

int vnode_restore(struct volume *volume, struct vnode_cell *cell)
{
	struct vnode *node = vnode_of(volume, cell);

	if (!node)
		return -ENOMEM;
	if (cell->id == TREE_ROOT_ID)
		volume->root = node;
	return 0;
}

int vnode_make_root(struct volume *volume)
{
	struct attr attr;
	int err = store_stat(volume->layer.root, &attr);

	if (err)
		return err;
	volume->root = volume->root ?: vnode_new(volume, &attr);
	if (!volume->root)
		return -ENOMEM;
	volume->root->refs = 1;
	volume->root->is_pinned = true;
	volume->root->obj = store_get(volume->layer.root);
	return vnode_matches(volume->root, &attr) ? 0 : -ESTALE;
}

static void vnode_free(struct vnode *node)
{
	vnode_drop_object(node);
	cell_free(node->volume->section, node->cell);
	cell_free(node->volume->section, node->place);
	free(node);
}

/* Under volume.lock. */
static void put_locked(struct vnode *node)
{
	while (node) {
		struct volume *volume = node->volume;
		struct vnode *parent = node->parent;

		assert(node->refs);
		if (--node->refs || node->cell->lookups)
			return;
		table_remove(&volume->by_id, &node->by_id);
		if (table_find(&volume->by_ino, node->cell->ino) == &node->by_ino)
			table_remove(&volume->by_ino, &node->by_ino);
		vnode_free(node);
		node = parent;
	}
}

void vnode_put(struct vnode *node)
{
	if (!node)
		return;
	guard(&node->volume->lock);
	put_locked(node);
}

int vnode_get(struct volume *volume, uint64_t id, struct vnode **out)
{
	struct table_link *link;

	guard(&volume->lock);
	link = table_find(&volume->by_id, id);
	if (!link)
		return -ESTALE;
	*out = vnode_by(link, by_id);
	(*out)->refs++;
	return 0;
}

bool vnode_matches(const struct vnode *node, const struct attr *attr)
{
	return node->cell->ino == volume_ino(node->volume, attr->dev, attr->ino) &&
	       !((node->mode ^ attr->mode) & S_IFMT) &&
	       node->cell->btime.tv_sec == attr->btime.tv_sec &&
	       node->cell->btime.tv_nsec == attr->btime.tv_nsec;
}

/* Under volume.lock. */
static struct vnode *find_locked(struct volume *volume, const struct attr *attr)
{
	struct table_link *link =
		table_find(&volume->by_ino, volume_ino(volume, attr->dev, attr->ino));
	struct vnode *node = link ? vnode_by(link, by_ino) : NULL;

	if (!node || vnode_matches(node, attr))
		return node;
	/* Its object is gone, and another has the number. */
	table_remove(&volume->by_ino, link);
	return NULL;
}

struct vnode *vnode_find(struct volume *volume, const struct attr *attr)
{
	struct vnode *node;

	guard(&volume->lock);
	node = find_locked(volume, attr);
	if (node)
		node->refs++;
	return node;
}

/* Under volume.lock. */
static const char *name_of(const struct vnode *node)
{
	return node->place ? node->place->name : "";
}

/* Under volume.lock. */
static bool is_at(const struct vnode *node, const struct vnode *dir, const char *name)
{
	return node->parent == dir && !strcmp(name_of(node), name);
}

/* Under volume.lock. */
static struct name_cell *name_cell_new(uint64_t id, const struct vnode *dir, const char *name,
				       bool is_pending)
{
	struct name_cell *cell = cell_new(dir->volume->section, sizeof(*cell) + strlen(name) + 1);

	if (!cell)
		return NULL;
	cell->node = id;
	cell->dir = dir->cell->id;
	cell->order = ++dir->volume->last_order;
	cell->is_pending = is_pending;
	stpcpy(cell->name, name);
	cell_show(cell, CELL_NAME);
	return cell;
}

/* Under volume.lock. It takes @cell. With none, the node has no known name. */
static void set_place_to(struct vnode *node, struct vnode *dir, struct name_cell *cell)
{
	cell_free(node->volume->section, node->place);
	node->place = cell;
	node->is_hidden = hidden_is_name(name_of(node));
	node->parent = dir;
	dir->refs++;
}

/* Under volume.lock. */
static void set_place(struct vnode *node, struct vnode *dir, const char *name)
{
	struct vnode *old = node->parent;

	set_place_to(node, dir, name_cell_new(node->cell->id, dir, name, false));
	put_locked(old);
}

void vnode_restore_name(struct volume *volume, struct name_cell *cell)
{
	struct table_link *own = table_find(&volume->by_id, cell->node);
	struct table_link *dir = table_find(&volume->by_id, cell->dir);
	struct vnode *node = own ? vnode_by(own, by_id) : NULL;

	if (!node || !dir || (node->place && node->place->order > cell->order)) {
		cell_free(volume->section, cell);
		return;
	}
	if (node->parent)
		node->parent->refs--;
	set_place_to(node, vnode_by(dir, by_id), cell);
	volume->last_order = MAX(volume->last_order, cell->order);
}

void vnode_adopt_orphan(struct vnode *node)
{
	if (!node->parent && node != node->volume->root)
		set_place_to(node, node->volume->root, NULL);
}

/* Under volume.lock. Another client may have moved a directory to below what was its child. */
static void place(struct vnode *node, struct vnode *dir, const char *name)
{
	if (node == node->volume->root || node == dir || is_at(node, dir, name))
		return;
	for (struct vnode *above = dir; S_ISDIR(node->mode) && above->parent; above = above->parent)
		if (above->parent == node)
			set_place(above, node->volume->root, "");
	set_place(node, dir, name);
}

int vnode_enter(struct vnode *dir, const char *name, struct store_obj *obj, const struct attr *attr,
		uint64_t moves, struct vnode **out)
{
	struct volume *volume = dir->volume;
	struct vnode *node;

	guard(&volume->lock);
	node = find_locked(volume, attr) ?: vnode_new(volume, attr);
	if (!node)
		return -ENOMEM;
	node->refs++;
	node->cell->lookups++;
	/* The kernel revalidates a name without a lock, so this one may be out of date. */
	if (node->moved_at <= moves && !node->is_hidden)
		place(node, dir, name);
	vnode_keep_object(node, obj);
	*out = node;
	return 0;
}

bool vnode_forget(struct vnode *node, uint64_t lookups)
{
	guard(&node->volume->lock);
	node->cell->lookups -= MIN(lookups, node->cell->lookups);
	return !node->cell->lookups;
}

void vnode_move(struct vnode *node, struct vnode *dir, const char *name)
{
	guard(&node->volume->lock);
	node->moved_at = ++node->volume->moves;
	place(node, dir, name ?: "");
}

struct pending_name pending_name_for_node(struct vnode *node, const struct vnode *dir,
					  const char *name)
{
	if (!node)
		return (struct pending_name){ 0 };
	guard(&node->volume->lock);
	return (struct pending_name){ node->volume->section,
				      name_cell_new(node->cell->id, dir, name, true) };
}

struct pending_name pending_name_for_temporary(const struct vnode *dir, const char *name)
{
	guard(&dir->volume->lock);
	return (struct pending_name){ dir->volume->section, name_cell_new(0, dir, name, true) };
}

void pending_name_drop(struct pending_name *pending)
{
	cell_free(pending->section, pending->cell);
}

bool vnode_is_at(struct vnode *node, const struct vnode *dir, const char *name)
{
	guard(&node->volume->lock);
	return is_at(node, dir, name);
}

struct vnode *vnode_place(struct vnode *node, char name[NAME_MAX + 1])
{
	guard(&node->volume->lock);
	stpcpy(name, name_of(node));
	if (node->parent)
		node->parent->refs++;
	return node->parent;
}

char *vnode_path(struct vnode *node)
{
	const char *top = node->volume->path;
	size_t length = strlen(top);
	char *path;

	guard(&node->volume->lock);
	for (const struct vnode *at = node; at->parent; at = at->parent) {
		if (!*name_of(at))
			return NULL;
		length += 1 + strlen(name_of(at));
	}
	path = calloc(1, length + 1);
	if (!path)
		return NULL;
	stpcpy(path, top);
	for (const struct vnode *at = node; at->parent; at = at->parent) {
		length -= 1 + strlen(name_of(at));
		path[length] = '/';
		mempcpy(path + length + 1, name_of(at), strlen(name_of(at)));
	}
	return path;
}

static void hold_and_append(struct table_link *link, void *context)
{
	struct vnode *node = vnode_by(link, by_id), ***end = context;

	node->refs++;
	*(*end)++ = node;
}

/* From a copy of the table, since a visit may add nodes and free them. */
void vnode_visit_all(struct volume *volume, void (*visit)(struct vnode *node))
{
	autofree struct vnode **nodes = calloc(volume->by_id.count + 1, sizeof(struct vnode *));
	struct vnode **end = nodes;

	if (!nodes)
		return;
	table_visit(&volume->by_id, hold_and_append, &end);
	for (struct vnode **node = nodes; node < end; node++) {
		visit(*node);
		vnode_put(*node);
	}
}

static void release(struct table_link *link, void *context)
{
	(void)context;
	vnode_free(vnode_by(link, by_id));
}

void vnode_free_all(struct volume *volume)
{
	table_clear(&volume->by_ino, NULL, NULL);
	table_clear(&volume->by_id, release, NULL);
}
