// SPDX-License-Identifier: Apache-2.0
/*
 * Listings. A name's offset is its hash, so a reader needs no state and sees each name once, from
 * whichever reading of the directory. Each start reads it anew.
 */
#include "volume/list.h"

#include "base/array.h"
#include "volume/hide.h"

struct listed {
	char *name;
	uint64_t hash, ino;
	mode_t type;
};

struct vlisting {
	atomic_uint refs;
	struct volume *volume;
	struct listed *items; /* by hash */
	size_t count;
};

void vlisting_put(struct vlisting *listing)
{
	if (!listing || --listing->refs)
		return;
	for (size_t i = 0; i < listing->count; i++)
		free(listing->items[i].name);
	free(listing->items);
	free(listing);
}

static void vlisting_put_scoped(struct vlisting **listing)
{
	vlisting_put(*listing);
}

static int collect(void *context, const char *name, struct store_obj *obj, const struct attr *attr)
{
	struct vlisting *listing = context;
	struct listed *item;

	(void)obj;
	if (hide_is_reserved(listing->volume, name))
		return 0;
	item = array_push(&listing->items, &listing->count);
	if (!item)
		return -ENOMEM;
	*item = (struct listed){ strdup(name), layer_hash(name),
				 layer_ino(&listing->volume->layer, attr), attr->mode & S_IFMT };
	return item->name ? 0 : -ENOMEM;
}

static int compare(const void *first, const void *second)
{
	const struct listed *a = first, *b = second;

	return layer_compare(a->hash, a->name, b->hash, b->name);
}

static void keep(struct vnode *dir, struct vlisting *listing)
{
	guard(&dir->volume->lock);
	vlisting_put(dir->listing);
	dir->listing = listing;
	if (listing)
		listing->refs++;
}

static struct vlisting *kept(struct vnode *dir)
{
	guard(&dir->volume->lock);
	if (dir->listing)
		dir->listing->refs++;
	return dir->listing;
}

static int load(const struct vref *dir, bool anew, struct vlisting **out)
{
	int err;

	/* Or a reading that began earlier could take the place of this one. */
	guard(&dir->node->lock);
	*out = anew ? NULL : kept(dir->node);
	if (*out)
		return 0;
	*out = calloc(1, sizeof(**out));
	if (!*out)
		return -ENOMEM;
	**out = (struct vlisting){ .refs = 1, .volume = dir->node->volume };
	err = store_list(dir->obj, collect, *out);
	if (err)
		return err;
	if ((*out)->count)
		qsort((*out)->items, (*out)->count, sizeof(struct listed), compare);
	keep(dir->node, *out);
	return 0;
}

static size_t first_after(const struct vlisting *listing, uint64_t offset)
{
	size_t low = 0, high = listing->count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (listing->items[middle].hash <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static bool list_dots(struct vnode *dir, uint64_t offset, tree_visit_t *visit, void *context)
{
	char name[NAME_MAX + 1];
	autoput_vnode struct vnode *parent = vnode_place(dir, name);
	const struct tree_dirent dots[] = { { ".", dir->cell->ino, S_IFDIR, 1, NULL },
					    { "..", (parent ?: dir)->cell->ino, S_IFDIR, 2,
					      NULL } };

	for (; offset < ARRAY_SIZE(dots); offset++)
		if (!visit(context, &dots[offset]))
			return false;
	return true;
}

int volume_list(struct tree *tree, uint64_t dir_id, uint64_t offset, tree_visit_t *visit,
		void *context)
{
	cleanup(vlisting_put_scoped) struct vlisting *listing = NULL;
	autovref struct vref dir = { 0 };
	int err = vref_get(volume_of(tree), dir_id, &dir) ?: load(&dir, !offset, &listing);
	size_t at;

	if (err || !list_dots(dir.node, offset, visit, context))
		return err;
	at = first_after(listing, offset);
	if (offset && at == listing->count)
		keep(dir.node, NULL);
	for (; at < listing->count; at++) {
		const struct listed *item = &listing->items[at];

		if (!visit(context, &(struct tree_dirent){ item->name, item->ino, item->type,
							   item->hash, NULL }))
			break;
	}
	return 0;
}
