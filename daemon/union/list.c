// SPDX-License-Identifier: Apache-2.0
/*
 * Names are listed in the order of their hashes, and an offset is a hash. So a listing needs no
 * state: it resumes at the right place whatever has changed, or been forgotten, meanwhile.
 */
#include "union/list.h"

#include <errno.h>
#include <string.h>

#include "image/publish.h"
#include "union/slot.h"

/* What the upper layer held when a listing began, kept so that its next call need not read it. */
struct snapshot {
	uint64_t dir;
	atomic_uint refs;
	struct layer_listing listing;
};

struct cursor {
	struct node *dir;
	const struct layer_entry *upper, *upper_end;
	const struct image_child *lower, *lower_end;
};

static void snapshot_put(struct snapshot **snapshot)
{
	if (!*snapshot || --(*snapshot)->refs)
		return;
	layer_listing_free(&(*snapshot)->listing);
	free(*snapshot);
}

void list_free_snapshots(struct unionfs *fs)
{
	for (size_t i = 0; i < SNAPSHOT_COUNT; i++)
		snapshot_put(&fs->snapshots[i]);
}

/* Under unionfs.lock. */
static struct snapshot **snapshot_place(const struct node *dir)
{
	for (size_t i = 0; i < SNAPSHOT_COUNT; i++)
		if (dir->fs->snapshots[i] && dir->fs->snapshots[i]->dir == dir->id)
			return &dir->fs->snapshots[i];
	return NULL;
}

static struct snapshot *snapshot_find(const struct node *dir)
{
	struct snapshot **place;

	guard(&dir->fs->lock);
	place = snapshot_place(dir);
	if (place)
		(*place)->refs++;
	return place ? *place : NULL;
}

/* With NULL, keep none for this directory. */
static void snapshot_keep(const struct node *dir, struct snapshot *snapshot)
{
	cleanup(snapshot_put) struct snapshot *old = NULL;
	struct unionfs *fs = dir->fs;
	struct snapshot **place;

	guard(&fs->lock);
	place = snapshot_place(dir);
	if (snapshot) {
		snapshot->refs++;
		place = place ?: &fs->snapshots[fs->next_snapshot++ % SNAPSHOT_COUNT];
	}
	if (place) {
		old = *place;
		*place = snapshot;
	}
}

static int read_upper(struct node *dir, struct layer_listing *listing)
{
	autoput struct store_obj *obj = NULL;

	return node_open(dir, &obj) ?: layer_list(&dir->fs->upper, obj, listing);
}

static int snapshot_get(struct node *dir, bool fresh, struct snapshot **out)
{
	int err;

	*out = fresh ? NULL : snapshot_find(dir);
	if (*out)
		return 0;
	*out = calloc(1, sizeof(**out));
	if (!*out)
		return -ENOMEM;
	(*out)->dir = dir->id;
	(*out)->refs = 1;
	err = read_upper(dir, &(*out)->listing);
	if (!err)
		snapshot_keep(dir, *out);
	return err;
}

/* Of @count records of @size bytes, the number whose hash, @at bytes in, is at most @offset. */
static size_t count_before(const void *records, size_t count, size_t size, size_t at,
			   uint64_t offset)
{
	size_t low = 0;

	while (low < count) {
		size_t middle = (low + count) / 2;

		if (*(const uint64_t *)((const char *)records + middle * size + at) <= offset)
			low = middle + 1;
		else
			count = middle;
	}
	return low;
}

static int cursor_start(struct cursor *cursor, struct node *dir, const struct layer_listing *upper,
			uint64_t offset)
{
	int err = dir->lower ? image_fill(dir->fs->image, dir->lower) : 0;

	*cursor = (struct cursor){ .dir = dir };
	if (!err && dir->lower) {
		cursor->lower = image_children(dir->fs->image, dir->lower);
		cursor->lower_end = cursor->lower + dir->lower->child_count;
		cursor->lower +=
			count_before(cursor->lower, dir->lower->child_count, sizeof(*cursor->lower),
				     offsetof(struct image_child, hash), offset);
	}
	if (upper && upper->count) {
		cursor->upper_end = upper->entries + upper->count;
		cursor->upper = upper->entries +
				count_before(upper->entries, upper->count, sizeof(*upper->entries),
					     offsetof(struct layer_entry, hash), offset);
	}
	return err;
}

/* The next name that is shown, from one layer or the other. False at the end. */
static bool cursor_next(struct cursor *cursor, const struct layer_entry **upper,
			const struct image_child **lower)
{
	struct image *image = cursor->dir->fs->image;

	do {
		int order;

		*upper = cursor->upper != cursor->upper_end ? cursor->upper : NULL;
		*lower = cursor->lower != cursor->lower_end ? cursor->lower : NULL;
		if (!*upper && !*lower)
			return false;
		order = !*upper ? 1 :
			!*lower ? -1 :
				  layer_compare((*upper)->hash, (*upper)->name, (*lower)->hash,
						image_string(image, (*lower)->name));
		if (order >= 0)
			cursor->lower++;
		if (order <= 0)
			cursor->upper++;
		else
			*upper = NULL;
	} while (*upper && (*upper)->marks.whiteout);
	return true;
}

int list_check_empty(struct node *dir)
{
	autolisting struct layer_listing listing = { 0 };
	const struct image_child *lower;
	const struct layer_entry *upper;
	struct cursor cursor;
	int err = dir->upper ? read_upper(dir, &listing) : 0;

	err = err ?: cursor_start(&cursor, dir, &listing, 0);
	return err ?: cursor_next(&cursor, &upper, &lower) ? -ENOTEMPTY : 0;
}

static uint64_t shown_ino(struct node *dir, const struct layer_entry *entry)
{
	autoput_node struct node *node = node_find_copy(dir->fs, entry->attr.ino);
	struct lineage lineage;

	if (node)
		return node->ino;
	/* A damaged entry is listed all the same, under its own number. */
	slot_trace(dir->fs, dir->lower, entry, &lineage);
	return lineage.ino;
}

static uint64_t parent_ino(const struct node *dir)
{
	if (dir == dir->fs->root || dir->dead)
		return dir->ino;
	if (dir->upper)
		return dir->names->dir->ino;
	return image_parent(dir->fs->image, dir->lower)->attr.ino;
}

static struct union_dirent describe(struct node *dir, const struct layer_entry *upper,
				    const struct image_child *lower, bool is_current)
{
	const struct image_entry *entry;
	autoput_node struct node *node = NULL;

	if (upper)
		return (struct union_dirent){ upper->name, shown_ino(dir, upper), upper->attr.mode,
					      upper->hash, NULL };
	entry = image_entry(dir->fs->image, lower->id);
	node = node_find(dir->fs, entry->id);
	return (struct union_dirent){ image_string(dir->fs->image, lower->name), entry->attr.ino,
				      entry->attr.mode, lower->hash,
				      is_current && !node && image_is_settled(entry) ? entry :
										       NULL };
}

/* True if the listing has reached its end. */
static bool visit_from(struct cursor *cursor, uint64_t offset, union_visit_t *visit, void *context)
{
	struct node *dir = cursor->dir;
	/* An older snapshot may lack a whiteout, and its entry would bring the name back. */
	bool is_current = !dir->upper || !offset;
	bool more = true, at_end = offset >= AFTER_DOTDOT;
	const struct image_child *lower;
	const struct layer_entry *upper;

	if (offset < AFTER_DOT)
		more = visit(context,
			     &(struct union_dirent){ ".", dir->ino, S_IFDIR, .next = AFTER_DOT });
	if (more && offset < AFTER_DOTDOT)
		more = visit(context, &(struct union_dirent){ "..", parent_ino(dir), S_IFDIR,
							      .next = AFTER_DOTDOT });
	for (; more && cursor_next(cursor, &upper, &lower); at_end = false) {
		struct union_dirent dirent = describe(dir, upper, lower, is_current);

		more = visit(context, &dirent);
	}
	return at_end;
}

/* The image's names from @first up to @end have been listed. */
static void publish(const struct node *dir, const struct image_child *first,
		    const struct image_child *end)
{
	const struct image_child *children = image_children(dir->fs->image, dir->lower);

	if (first == children)
		publish_lookup(dir->fs->image, dir->lower, "", NULL);
	publish_listing(dir->fs->image, dir->lower, first - children, end - children);
}

int union_list(struct unionfs *fs, uint64_t dir_id, uint64_t offset, union_visit_t *visit,
	       void *context)
{
	cleanup(snapshot_put) struct snapshot *snapshot = NULL;
	autoput_node struct node *dir = NULL;
	const struct image_child *first;
	struct cursor cursor;
	int err = node_get(fs, dir_id, &dir);

	if (err)
		return err;
	guard_read(&fs->tree_lock);
	err = dir->upper ? snapshot_get(dir, !offset, &snapshot) : 0;
	err = err ?: cursor_start(&cursor, dir, snapshot ? &snapshot->listing : NULL, offset);
	if (err)
		return err;
	first = cursor.lower;
	if (visit_from(&cursor, offset, visit, context) && snapshot)
		snapshot_keep(dir, NULL);
	if (node_publishes(dir))
		publish(dir, first, cursor.lower);
	return 0;
}
