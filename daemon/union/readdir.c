// SPDX-License-Identifier: Apache-2.0
/*
 * Listing a directory: the names of its copy, merged with those of the image.
 *
 * Names are listed in the order of their hashes, and an offset is a hash. So a reader needs no
 * state: it resumes at the right place whatever has changed, or been forgotten, meanwhile.
 */
#include <errno.h>

#include "image/publish.h"
#include "union/dir_cache.h"
#include "union/remove.h"
#include "union/prefetch.h"

struct cursor {
	struct node *dir;
	struct dir_cache *cache; /* NULL if the directory has no copy */
	struct cached_name *upper;
	const struct image_child *children;
	uint32_t lower, lower_count; /* the next of the @children that is shown, and their number */
};

static void cursor_close(struct cursor *cursor)
{
	dir_cache_put(&cursor->cache);
}

static void seek_lower(struct cursor *cursor, uint32_t index)
{
	cursor->lower = cursor->cache ? dir_cache_skip_covered(cursor->cache, index) : index;
}

/* How many of the image's names have a hash of at most @offset. */
static uint32_t count_before(const struct cursor *cursor, uint64_t offset)
{
	uint32_t low = 0, high = cursor->lower_count;

	while (low < high) {
		uint32_t middle = low + (high - low) / 2;

		if (cursor->children[middle].hash <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* Call cursor_close() whatever the result. */
static int cursor_open(struct cursor *cursor, struct node *dir, uint64_t offset)
{
	int err = dir->lower ? image_fill(dir->fs->image, dir->lower) : 0;

	*cursor = (struct cursor){ .dir = dir };
	if (!err && node_has_copy(dir)) {
		err = dir_cache_get(dir, &cursor->cache);
		err = err ?: dir_cache_seek(cursor->cache, offset, &cursor->upper);
	}
	if (err)
		return err;
	if (dir->lower) {
		cursor->children = image_children(dir->fs->image, dir->lower);
		cursor->lower_count = dir->lower->child_count;
		seek_lower(cursor, count_before(cursor, offset));
	}
	return 0;
}

static bool is_at_end(const struct cursor *cursor)
{
	return !cursor->upper && cursor->lower == cursor->lower_count;
}

static struct tree_dirent describe_upper(const struct cursor *cursor)
{
	const struct cached_name *name = cursor->upper;
	autoput_node struct node *node = node_find_copy(cursor->dir->fs, name->upper_ino);

	return (struct tree_dirent){ .name = name->text,
				     .ino = node ? node->ino : name->ino,
				     .type = name->type,
				     .next = name->hash };
}

/* @found is room for what the result points to. */
static struct tree_dirent describe_lower(const struct cursor *cursor, struct tree_entry *found)
{
	const struct image_child *child = &cursor->children[cursor->lower];
	struct unionfs *fs = cursor->dir->fs;
	const struct image_entry *entry = image_entry(fs->image, child->id);
	autoput_node struct node *node = node_find(fs, entry->id);
	bool is_known = !node && image_attr_is_loaded(entry);

	if (is_known)
		*found = (struct tree_entry){ entry->id, entry->attr };
	return (struct tree_dirent){ .name = image_string(fs->image, child->name),
				     .ino = entry->attr.ino,
				     .type = entry->attr.mode,
				     .next = child->hash,
				     .entry = is_known ? found : NULL };
}

static bool is_upper_next(const struct cursor *cursor)
{
	return cursor->upper && (cursor->lower == cursor->lower_count ||
				 cursor->upper->hash <= cursor->children[cursor->lower].hash);
}

int readdir_check_empty(struct node *node)
{
	cleanup(cursor_close) struct cursor cursor = { 0 };
	int err = S_ISDIR(node->type) ? cursor_open(&cursor, node, 0) : 0;

	if (err)
		return err;
	if (!is_at_end(&cursor))
		return -ENOTEMPTY;
	if (cursor.cache)
		dir_cache_finish(cursor.cache);
	return 0;
}

static uint64_t parent_ino(const struct node *dir)
{
	if (dir == dir->fs->root || node_is_dead(dir))
		return dir->ino;
	if (node_has_copy(dir))
		return dir->names->dir->ino;
	return image_parent(dir->fs->image, dir->lower)->attr.ino;
}

static int visit_from(struct cursor *cursor, uint64_t offset, tree_visit_t *visit, void *context)
{
	struct node *dir = cursor->dir;
	bool more = offset >= AFTER_DOTDOT ||
		    tree_visit_dots(offset, dir->ino, parent_ino(dir), visit, context);
	int err = 0;

	while (more && !err && !is_at_end(cursor)) {
		bool is_upper = is_upper_next(cursor);
		struct tree_entry found;
		struct tree_dirent dirent =
			is_upper ? describe_upper(cursor) : describe_lower(cursor, &found);

		more = visit(context, &dirent);
		if (is_upper)
			err = dir_cache_next(cursor->cache, &cursor->upper);
		else
			seek_lower(cursor, cursor->lower + 1);
	}
	return err;
}

/* The image's names from @first up to the cursor have been listed, from @offset on. */
static void publish(const struct cursor *cursor, uint64_t offset, uint32_t first)
{
	const struct node *dir = cursor->dir;

	if (!count_before(cursor, offset))
		publish_lookup(dir->fs->image, dir->lower, "", NULL);
	publish_listing(dir->fs->image, dir->lower, first, cursor->lower);
}

int union_list(struct unionfs *fs, uint64_t dir_id, uint64_t offset, tree_visit_t *visit,
	       void *context)
{
	autoput_node struct node *dir = NULL;
	int err = node_get(fs, dir_id, &dir);
	uint32_t first;

	if (err)
		return err;
	if (!offset)
		prefetch_listing(dir);
	guard_read(&fs->tree_lock);
	cleanup(cursor_close) struct cursor cursor;

	err = cursor_open(&cursor, dir, offset);
	if (err)
		return err;
	first = cursor.lower;
	if (cursor.cache && offset >= AFTER_DOTDOT && is_at_end(&cursor))
		dir_cache_finish(cursor.cache);
	err = visit_from(&cursor, offset, visit, context);
	if (!err && node_publishes(dir))
		publish(&cursor, offset, first);
	return err;
}
