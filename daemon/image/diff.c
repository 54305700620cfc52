// SPDX-License-Identifier: Apache-2.0
/*
 * There are two walks. The first finds the changed files that have several names. If some of those
 * names lie outside the changed directories, the second searches the whole image for them.
 */
#include "image/diff.h"

#include <string.h>

#include "base/path.h"
#include "image/internal.h"

struct linked {
	struct table_link link; /* by inode number */
	uint32_t names_seen;
	char *first_path; /* once it has been reported */
};

struct diff {
	struct image *image, *base;
	diff_visit_t *visit;
	void *context;
	bool reports; /* it is the second walk */
	bool searches; /* it enters unchanged directories too */
	struct table linked;
	size_t incomplete; /* of those, the ones with names that the first walk did not see */
};

/* A directory on the way down. An unchanged one is reported only for the sake of what it holds. */
struct level {
	struct level *parent;
	struct change change;
	const struct image_entry *old; /* what it merges with, or NULL */
	bool is_reported;
};

static bool is_in_top_layer(const struct diff *diff, const struct image_entry *entry)
{
	return image_sources(diff->image, entry)->layer == diff->image->top;
}

/* Whether the directory @entry is @old, with or without something on top. */
static bool merges_with(const struct diff *diff, const struct image_entry *entry,
			const struct image_entry *old)
{
	uint32_t skipped = is_in_top_layer(diff, entry);
	const struct image_source *own = image_sources(diff->image, entry) + skipped;
	const struct image_source *below = image_sources(diff->base, old);

	if (!S_ISDIR(old->attr.mode) || entry->source_count - skipped != old->source_count)
		return false;
	for (uint32_t i = 0; i < old->source_count; i++)
		if (own[i].layer != below[i].layer || own[i].ino != below[i].ino)
			return false;
	return true;
}

static int report_dirs(struct diff *diff, struct level *level)
{
	if (!level || level->is_reported)
		return 0;
	level->is_reported = true;
	return report_dirs(diff, level->parent) ?: diff->visit(diff->context, &level->change);
}

static int report(struct diff *diff, struct level *dir, const struct change *change)
{
	if (!diff->reports)
		return 0;
	return report_dirs(diff, dir) ?: diff->visit(diff->context, change);
}

static int count_name(struct diff *diff, struct linked *linked, const struct attr *attr)
{
	if (!linked) {
		linked = calloc(1, sizeof(*linked));
		if (!linked)
			return -ENOMEM;
		table_add(&diff->linked, &linked->link, attr->ino);
		diff->incomplete++;
	}
	diff->incomplete -= ++linked->names_seen == attr->nlink;
	return 0;
}

static int walk_file(struct diff *diff, struct level *dir, struct change *change, bool is_changed)
{
	const struct attr *attr = &change->entry->attr;
	struct linked *linked;

	if (attr->nlink <= 1)
		return is_changed ? report(diff, dir, change) : 0;
	linked = table_find_entry(&diff->linked, attr->ino, struct linked, link);
	if (!diff->reports)
		return is_changed ? count_name(diff, linked, attr) : 0;
	if (linked) {
		change->link_target = linked->first_path;
		linked->first_path = linked->first_path ?: strdup(change->path);
		if (!linked->first_path)
			return -ENOMEM;
	}
	return is_changed || linked ? report(diff, dir, change) : 0;
}

static int walk_dir(struct diff *diff, struct level *dir, bool is_changed);

static int walk_child(struct diff *diff, struct level *dir, const struct image_child *child)
{
	const struct image_entry *entry = image_entry(diff->image, child->id), *old;
	const char *name = image_string(diff->image, child->name);
	bool is_changed = !dir->old || is_in_top_layer(diff, entry);
	autofree char *path = path_join(dir->change.path, name);
	struct level level = { dir, .change = { path, name, entry } };
	int err = path ? image_find(diff->base, dir->old, name, &old) : -ENOMEM;

	if (err)
		return err;
	/* Damage that the top layer leaves alone is no reason to fail. */
	if (!is_changed && entry->damaged)
		return 0;
	if (old && S_ISDIR(entry->attr.mode) && merges_with(diff, entry, old))
		level.old = old;
	level.change.replaces = old && !level.old;
	if (!S_ISDIR(entry->attr.mode))
		return walk_file(diff, dir, &level.change, is_changed);
	level.change.is_opaque = level.change.replaces && S_ISDIR(old->attr.mode);
	return walk_dir(diff, &level, is_changed);
}

static int report_deleted(struct diff *diff, struct level *dir)
{
	int err = image_fill(diff->base, dir->old);

	for (uint32_t i = 0; !err && i < dir->old->child_count; i++) {
		const char *name =
			image_string(diff->base, image_children(diff->base, dir->old)[i].name);
		const struct image_entry *entry;
		autofree char *path = NULL;

		err = image_find(diff->image, dir->change.entry, name, &entry);
		if (err || entry)
			continue;
		path = path_join(dir->change.path, name);
		err = path ? report(diff, dir, &(struct change){ path, name, .replaces = true }) :
			     -ENOMEM;
	}
	return err;
}

static int walk_dir(struct diff *diff, struct level *dir, bool is_changed)
{
	const struct image_entry *entry = dir->change.entry;
	int err;

	if (!is_changed && !diff->searches)
		return 0;
	err = diff->visit(diff->context, NULL);
	if (!err && is_changed && diff->reports)
		err = report_dirs(diff, dir);
	err = err ?: image_fill(diff->image, entry);
	if (!err && is_changed && diff->reports && dir->old)
		err = report_deleted(diff, dir);
	for (uint32_t i = 0; !err && i < entry->child_count; i++)
		err = walk_child(diff, dir, &image_children(diff->image, entry)[i]);
	return err;
}

/* No changed directory need lead to an indexed copy whose names are the lower layers'. */
static bool has_lower_names(const struct image *image)
{
	const struct layer_listing *index = &image->stack->lowers[image->top]->index;

	for (size_t i = 0; i < index->count; i++)
		if (index->entries[i].marks.lower_links)
			return true;
	return false;
}

static void free_linked(struct table_link *link, void *context)
{
	struct linked *linked = container_of(link, struct linked, link);

	(void)context;
	free(linked->first_path);
	free(linked);
}

int diff_top_layer(struct image *image, diff_visit_t *visit, void *context)
{
	struct diff diff = { .image = image, .visit = visit, .context = context };
	struct level root = { .change = { "", "", image_root(image) } };
	int err = image_view(image->stack, image->top + 1, &diff.base);

	if (err)
		return err;
	if (!diff.base)
		return -EINVAL;
	root.old = image_root(diff.base);
	diff.searches = has_lower_names(image);
	err = walk_dir(&diff, &root, true);
	diff.searches |= diff.incomplete;
	diff.reports = true;
	err = err ?: walk_dir(&diff, &root, true);
	table_clear(&diff.linked, free_linked, NULL);
	return err;
}
