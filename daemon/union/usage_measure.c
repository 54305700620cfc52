// SPDX-License-Identifier: Apache-2.0
/*
 * A file is charged for its length, less what it borrows. Its holes count, since CephFS cannot tell
 * where they are. Whiteouts and markers are free: the image bounds them, and deleting needs them.
 */
#include "union/usage_measure.h"

#include <string.h>
#include <sys/param.h>

#include "base/array.h"
#include "base/path.h"
#include "layer/blocks.h"

/* With these two, a limit on bytes also bounds empty files and hard links. */
#define LEAST_BYTES 512ULL
#define LINK_BYTES 256ULL
#define XATTR_OVERHEAD 16

struct union_usage charge_cost(const struct charge *charge)
{
	uint64_t bytes = roundup(charge->length - charge->borrowed, USAGE_BLOCK) + charge->extra;

	if (charge->is_object)
		bytes = MAX(bytes, LEAST_BYTES);
	return (struct union_usage){ bytes + charge->links * LINK_BYTES, charge->is_object };
}

struct charge charge_of(mode_t mode, uint64_t size)
{
	struct charge charge = { .is_object = true, .is_known = true };

	if (S_ISREG(mode))
		charge.length = size;
	else if (S_ISLNK(mode))
		charge.extra = size;
	else if (S_ISDIR(mode))
		charge.extra = USAGE_BLOCK;
	return charge;
}

uint32_t charge_of_xattr(const char *stored, size_t size)
{
	/* A local store sets or removes these by itself. */
	static const char *const labels[] = { "security.capability", "security.selinux",
					      "security.SMACK64", "security.ima", "security.evm" };
	char shown[XATTR_NAME_MAX + 1];

	for (size_t i = 0; i < ARRAY_SIZE(labels); i++)
		if (!strcmp(stored, labels[i]))
			return 0;
	return marker_decode_xattr(stored, shown) ? XATTR_OVERHEAD + strlen(stored) + size : 0;
}

int measure_xattrs(struct store_obj *obj, struct charge *charge)
{
	autofree char *names = NULL;
	ssize_t length = store_load_xattr_names(obj, &names);

	for (ssize_t at = 0, size; at < length; at += (ssize_t)strlen(names + at) + 1) {
		if (!charge_of_xattr(names + at, 0))
			continue;
		size = store_getxattr(obj, names + at, NULL, 0);
		if (size >= 0)
			charge->extra += charge_of_xattr(names + at, size);
		else if (size != -ENODATA)
			return (int)size;
	}
	return length < 0 ? (int)length : 0;
}

static uint64_t borrowed_of(const struct blocks *blocks, uint64_t offset, uint64_t end)
{
	uint64_t sum = 0;

	for (uint64_t next; offset < end; offset = next) {
		bool own;

		next = blocks_run(blocks, offset, end, &own);
		sum += own ? 0 : next - offset;
	}
	return sum;
}

uint64_t measure_borrowed(const struct node *node, uint64_t offset, uint64_t end)
{
	end = node_borrows(node) ? MIN(end, node->borrowed_size) : 0;
	if (offset >= end)
		return 0;
	return node->blocks ? borrowed_of(node->blocks, offset, end) : end - offset;
}

/* Take from what @charge borrows the blocks that the stored map lists. A damaged one lists none. */
static int measure_map(const struct layer *layer, struct store_obj *obj, struct charge *charge)
{
	struct blocks *blocks = NULL;
	int err = blocks_load(layer, obj, charge->borrowed, &blocks);

	if (!err)
		charge->borrowed = borrowed_of(blocks, 0, charge->borrowed);
	blocks_free(blocks);
	return err == -EBADMSG ? 0 : err;
}

/* @unseen of its links are not names. */
static struct charge charge_of_stored(const struct attr *attr, uint32_t unseen)
{
	struct charge charge = charge_of(attr->mode, attr->size);

	if (!S_ISDIR(attr->mode) && attr->nlink > unseen)
		charge.links = attr->nlink - unseen - 1;
	return charge;
}

static int stat_copy(struct node *node, struct store_obj **obj, struct charge *charge)
{
	struct attr attr;
	int err;

	guard_read(&node->fs->tree_lock);
	err = node_open(node, obj) ?: store_stat(*obj, &attr);
	if (!err && node != node->fs->root)
		*charge = charge_of_stored(&attr, !!node->indexed + !!node->parked);
	return err;
}

/* False if its map has not been read. */
static bool add_borrowed(struct node *node, struct charge *charge)
{
	guard(&node->map_lock);
	if (node_borrows(node))
		charge->length = MAX(charge->length, node->borrowed_size);
	charge->borrowed = measure_borrowed(node, 0, UINT64_MAX);
	return node->data != DATA_MAP_UNREAD;
}

int measure_node(struct node *node, struct charge *charge)
{
	autoput struct store_obj *obj = NULL;
	int err;

	*charge = (struct charge){ .is_known = true };
	if (!node_has_copy(node))
		return 0;
	err = stat_copy(node, &obj, charge) ?: measure_xattrs(obj, charge);
	if (err || add_borrowed(node, charge))
		return err;
	return measure_map(&node->fs->upper, obj, charge);
}

struct walk {
	const struct layer *layer;
	uint64_t names_left;
	struct union_usage total;
	struct table linked; /* the files with several links that have been counted */
	char **dirs; /* paths that are still to be listed */
	size_t dir_count;
	const char *path; /* of the one that is being listed */
};

static void walk_free(struct walk *walk)
{
	while (walk->dir_count)
		free(walk->dirs[--walk->dir_count]);
	free(walk->dirs);
	table_free_all(&walk->linked);
}

/* It takes @path. */
static int push_dir(struct walk *walk, char *path)
{
	char **slot = path ? array_push(&walk->dirs, &walk->dir_count) : NULL;

	if (!slot) {
		free(path);
		return -ENOMEM;
	}
	*slot = path;
	return 0;
}

static int remember(struct walk *walk, uint64_t ino)
{
	struct table_link *link = malloc(sizeof(*link));

	if (link)
		table_add(&walk->linked, link, ino);
	return link ? 0 : -ENOMEM;
}

static int count_object(void *context, const char *name, struct store_obj *obj,
			const struct attr *stored)
{
	automarks struct marks marks = { 0 };
	struct walk *walk = context;
	struct attr attr = *stored;
	char shown[NAME_MAX + 1];
	struct union_usage cost;
	struct charge charge;
	int err;

	if (!walk->names_left--)
		return -E2BIG;
	if (!marker_decode_name(name, shown))
		return 0;
	err = layer_inspect(walk->layer, obj, &attr, &marks);
	if (err || marks.whiteout || table_find(&walk->linked, attr.ino))
		return err;

	charge = charge_of_stored(&attr, !strcmp(walk->path, PATH_INDEX));
	charge.borrowed = marks.metacopy ? marks.borrowed : 0;
	if (S_ISDIR(attr.mode))
		err = push_dir(walk, *walk->path ? path_join(walk->path, name) : strdup(name));
	else if (attr.nlink > 1)
		err = remember(walk, attr.ino);
	if (!err && marks.partial)
		err = measure_map(walk->layer, obj, &charge);
	if (!err && marks.xattr_filter)
		err = measure_xattrs(obj, &charge);
	cost = charge_cost(&charge);
	walk->total.bytes += cost.bytes;
	walk->total.inodes += cost.inodes;
	return err;
}

static int count_dir(struct walk *walk, const char *path)
{
	autoput struct store_obj *dir = NULL;
	int err = store_walk(walk->layer->root, path, &dir);

	walk->path = path;
	if (err)
		return err == -ENOENT ? 0 : err;
	return store_list(dir, count_object, walk);
}

int measure_layer(const struct layer *layer, uint64_t max_names, struct union_usage *total)
{
	cleanup(walk_free) struct walk walk = { layer, .names_left = max_names };
	struct charge root = { 0 };
	/* The index goes first, since only there can one tell that a link is not a name. */
	int err = count_dir(&walk, PATH_INDEX) ?: count_dir(&walk, "");

	while (!err && walk.dir_count) {
		autofree char *path = walk.dirs[--walk.dir_count];

		err = count_dir(&walk, path);
	}
	err = err ?: measure_xattrs(layer->root, &root);
	*total = (struct union_usage){ walk.total.bytes + root.extra, walk.total.inodes };
	return err;
}
