// SPDX-License-Identifier: Apache-2.0
#include "union/prefetch.h"

#include "union/name_filter.h"

/* A directory's two halves. Either may be NULL. */
struct halves {
	const struct image_entry *lower;
	struct store_obj *upper; /* held */
};

/* With a @name, it leaves out an upper half that is known to lack that. */
static struct halves halves_of(struct node *dir, const char *name)
{
	struct halves halves = { 0 };

	guard_read(&dir->fs->tree_lock);
	halves.lower = dir->lower;
	if (node_has_copy(dir) && !node_is_dead(dir) && (!name || name_filter_may_have(dir, name)))
		node_open(dir, &halves.upper);
	return halves;
}

static void load_halves(struct unionfs *fs, struct halves halves)
{
	if (halves.lower)
		image_fill(fs->image, halves.lower);
	if (halves.upper)
		staged_load_dir(halves.upper);
}

void prefetch_name(struct node *dir, const char *name)
{
	struct halves parent, child = { 0 };
	char stored[NAME_MAX + 1];

	if (!dir->fs->staged)
		return;
	parent = halves_of(dir, name);
	image_find(dir->fs->image, parent.lower, name, &child.lower);
	if (parent.upper && !marker_encode_name(name, stored))
		store_walk(parent.upper, stored, &child.upper);
	/* The first lookup of a merged directory lists it. */
	if (child.upper && child.lower && S_ISDIR(child.lower->attr.mode))
		load_halves(dir->fs, child);
	store_put(child.upper);
	store_put(parent.upper);
}

void prefetch_listing(struct node *dir)
{
	struct halves halves;

	if (!dir->fs->staged)
		return;
	halves = halves_of(dir, NULL);
	load_halves(dir->fs, halves);
	store_put(halves.upper);
}
