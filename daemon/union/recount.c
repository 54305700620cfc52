// SPDX-License-Identifier: Apache-2.0
/*
 * The copy of a hard-linked file goes when its count of names reaches 0. That count is only right
 * for the image in which it was taken, since another may have more links to the file, or fewer.
 */
#include "union/index.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "base/array.h"
#include "base/path.h"
#include "union/lookup.h"
#include "union/proof.h"

struct link_count {
	struct table_link by_origin;
	struct layer_entry *copy;
	const struct image_entry *origin;
	uint32_t names;
};

struct unread_dir {
	char *path; /* in the upper layer, or NULL if only the image has it */
	const struct image_entry *lower; /* may be NULL */
};

struct recount {
	struct unionfs *fs;
	struct table counts;
	struct unread_dir *dirs;
	size_t dir_count;
	bool has_gaps; /* some directory is damaged, and may hold any name */
	int err; /* of storing the counts */
};

static void recount_free(struct recount *recount)
{
	for (size_t i = 0; i < recount->dir_count; i++)
		free(recount->dirs[i].path);
	free(recount->dirs);
	table_free_all(&recount->counts);
}

static int add_count(struct recount *recount, struct layer_entry *copy)
{
	const struct image_entry *origin = NULL;
	struct unionfs *fs = recount->fs;
	struct link_count *count;
	int err = 0;

	if (copy->marks.origin_text && !copy->marks.damaged)
		err = image_find_origin(fs->image, &copy->marks, copy->attr.mode, &origin);
	if (err || !origin || !proof_fails(fs, &copy->marks, origin) ||
	    table_find(&recount->counts, origin->id))
		return err;
	count = malloc(sizeof(*count));
	if (!count)
		return -ENOMEM;
	*count = (struct link_count){ .copy = copy, .origin = origin };
	table_add(&recount->counts, &count->by_origin, origin->id);
	return 0;
}

/* It takes @path. */
static int add_dir(struct recount *recount, char *path, const struct image_entry *lower)
{
	struct unread_dir *dir = array_push(&recount->dirs, &recount->dir_count);

	if (!dir) {
		free(path);
		return -ENOMEM;
	}
	*dir = (struct unread_dir){ path, lower };
	return 0;
}

static int add_upper_dir(struct recount *recount, const struct unread_dir *parent,
			 const struct layer_entry *entry)
{
	char stored[NAME_MAX + 1], *path;
	struct lineage lineage;
	int err = lineage_trace(recount->fs, parent->lower, entry, &lineage);

	err = err ?: marker_encode_name(entry->name, stored);
	if (err)
		return err;
	path = path_join(parent->path, stored);
	return path ? add_dir(recount, path, lineage.lower) : -ENOMEM;
}

static int count_lower_names(struct recount *recount, const struct image_entry *dir,
			     const struct layer_listing *upper)
{
	struct image *image = recount->fs->image;
	int err = image_fill(image, dir);

	for (uint32_t i = 0; !err && i < dir->child_count; i++) {
		const struct image_child *child = &image_children(image, dir)[i];
		const struct image_entry *entry = image_entry(image, child->id);
		struct table_link *link = table_find(&recount->counts, entry->id);

		if (layer_listing_has(upper, image_string(image, child->name)))
			continue;
		if (S_ISDIR(entry->attr.mode))
			err = add_dir(recount, NULL, entry);
		else if (link)
			container_of(link, struct link_count, by_origin)->names++;
	}
	return err;
}

static int read_dir(struct recount *recount, const struct unread_dir *dir)
{
	const struct layer *upper = &recount->fs->upper;
	autolisting struct layer_listing listing = { 0 };
	autoput struct store_obj *obj = NULL;
	int err = 0;

	if (dir->path)
		err = store_walk(upper->root, dir->path, &obj) ?: layer_list(upper, obj, &listing);
	for (size_t i = 0; !err && i < listing.count; i++)
		if (S_ISDIR(listing.entries[i].attr.mode))
			err = add_upper_dir(recount, dir, &listing.entries[i]);
	if (err || !dir->lower)
		return err;
	return count_lower_names(recount, dir->lower, &listing);
}

static int walk(struct recount *recount)
{
	char *root = strdup("");
	int err = root ? add_dir(recount, root, image_root(recount->fs->image)) : -ENOMEM;

	while (!err && recount->dir_count) {
		struct unread_dir dir = recount->dirs[--recount->dir_count];

		err = read_dir(recount, &dir);
		free(dir.path);
		if (err == -EIO || err == -ELOOP) {
			recount->has_gaps = true;
			err = 0;
		}
	}
	return err;
}

static int store_count(const struct recount *recount, const struct link_count *count)
{
	struct marks *marks = &count->copy->marks;
	autoput struct store_obj *index = NULL, *obj = NULL;
	struct unionfs *fs = recount->fs;
	uint32_t names = count->names;
	int err = store_walk(fs->upper.root, PATH_INDEX, &index) ?:
			  store_walk(index, count->copy->name, &obj);

	/* Too high a count only keeps the copy for too long. */
	if (recount->has_gaps)
		names = MAX(names, count->origin->attr.nlink);
	if (!err && names != marks->lower_links)
		err = layer_set_number(&fs->upper, obj, MARK_LINKS, names);
	marks->lower_links = names;
	/* The proof of a copy that borrows also stands for its bytes, so it must go on failing. */
	if (err || marks->metacopy || recount->has_gaps)
		return err;
	return proof_store(fs, obj, count->origin);
}

static void visit_count(struct table_link *link, void *context)
{
	struct recount *recount = context;
	int err = store_count(recount, container_of(link, struct link_count, by_origin));

	/* A full layer must still mount. Its proofs still fail, so the next mount recounts. */
	if (err && !store_is_no_room(err) && err != -EDQUOT)
		recount->err = err;
}

static_assert(!offsetof(struct link_count, by_origin), "for table_free_all()");

int recount_links(struct unionfs *fs, struct layer_listing *index)
{
	cleanup(recount_free) struct recount recount = { .fs = fs };
	int err = 0;

	for (size_t i = 0; !err && i < index->count; i++)
		err = add_count(&recount, &index->entries[i]);
	if (err || !recount.counts.count)
		return err;
	err = walk(&recount);
	if (err)
		return err;
	table_visit(&recount.counts, visit_count, &recount);
	return recount.err;
}
