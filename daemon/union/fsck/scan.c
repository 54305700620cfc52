// SPDX-License-Identifier: Apache-2.0
/* Reading every marker of an upper layer, and following it as a mount would. */
#include <errno.h>
#include <string.h>

#include "base/array.h"
#include "base/path.h"
#include "image/data.h"
#include "layer/blocks.h"
#include "union/fsck/damage.h"
#include "union/index.h"
#include "union/proof.h"

struct dir {
	struct table_link link;
	char *path; /* once it has been read, only if it merges */
	const struct image_entry *lower; /* what it merges with, or NULL */
	bool redirected;
};

struct scan {
	struct unionfs *fs;
	struct union_check *check;
	struct damages *found;
	struct dir **dirs; /* in the order in which they are read */
	size_t dir_count;
	struct table merged; /* of @dirs, by the id of what they merge with */
	struct table maps; /* the map files that markers name, without the bit that alternates */
	bool has_gaps; /* some marker was not read, and so may name any map file */
	bool has_duplicates; /* so @merged may have the wrong one of two directories */
};

static void scan_free(struct scan *scan)
{
	table_clear(&scan->merged, NULL, NULL);
	table_free_all(&scan->maps);
	for (size_t i = 0; i < scan->dir_count; i++) {
		free(scan->dirs[i]->path);
		free(scan->dirs[i]);
	}
	free(scan->dirs);
}

void damages_free(struct damages *found)
{
	for (size_t i = 0; i < found->count; i++) {
		free(found->items[i].path);
		free(found->items[i].uncovered);
	}
	free(found->items);
	*found = (struct damages){ 0 };
}

static struct damage *last_found(const struct scan *scan)
{
	return &scan->found->items[scan->found->count - 1];
}

static int note(struct scan *scan, enum damage_kind kind, const char *path)
{
	struct damage *damage = array_push(&scan->found->items, &scan->found->count);

	if (!damage)
		return -ENOMEM;
	*damage = (struct damage){ .kind = kind, .path = strdup(path) };
	scan->has_gaps |= kind == DAMAGE_MARKER || kind == DAMAGE_UNREADABLE;
	return damage->path ? 0 : -ENOMEM;
}

/* One object that cannot be read does not keep the others from being checked. */
static int note_failure(struct scan *scan, const char *path, int cause)
{
	int err;

	if (!cause || cause == -ENOMEM || cause == -ECANCELED)
		return cause;
	err = note(scan, DAMAGE_UNREADABLE, path);
	if (!err)
		last_found(scan)->err = cause;
	return err;
}

static struct dir *merged_with(struct scan *scan, const struct image_entry *lower)
{
	struct table_link *link = table_find(&scan->merged, lower->id);

	return link ? container_of(link, struct dir, link) : NULL;
}

static int add_dir(struct scan *scan, const char *path, const struct image_entry *lower,
		   bool redirected)
{
	struct dir *duplicate = lower ? merged_with(scan, lower) : NULL;
	autofree struct dir *dir = malloc(sizeof(*dir));
	autofree char *copy = strdup(path);
	struct dir **slot = dir && copy ? array_push(&scan->dirs, &scan->dir_count) : NULL;
	struct dir *blamed;

	if (!slot)
		return -ENOMEM;
	*dir = (struct dir){ .path = take(&copy), .lower = lower, .redirected = redirected };
	*slot = take(&dir);
	if (lower && !duplicate)
		table_add(&scan->merged, &(*slot)->link, lower->id);
	/* If neither has a redirect, their parents are the ones to blame. */
	if (!duplicate || (!redirected && !duplicate->redirected))
		return 0;
	scan->has_duplicates = true;
	blamed = redirected ? *slot : duplicate;
	blamed->redirected = false;
	return note(scan, DAMAGE_SHOWN_TWICE, blamed->path);
}

static int keep_map(struct scan *scan, struct store_obj *obj)
{
	autofree char *text = NULL;
	ssize_t length = layer_get_mark(&scan->fs->upper, obj, MARK_BLOCKS, &text);
	struct blocks_head head;
	struct table_link *link;

	if (length < 0)
		return length == -ENODATA ? 0 : (int)length;
	if (!marker_parse_blocks(text, length, &head) || table_find(&scan->maps, head.file | 1))
		return 0;
	link = malloc(sizeof(*link));
	if (link)
		table_add(&scan->maps, link, head.file | 1);
	return link ? 0 : -ENOMEM;
}

static int check_partial(struct scan *scan, const char *path, const struct marks *marks,
			 const struct image_entry *origin)
{
	autoput struct store_obj *obj = NULL;
	struct unionfs *fs = scan->fs;
	struct blocks *blocks = NULL;
	int err = store_walk(fs->upper.root, path, &obj) ?: keep_map(scan, obj);

	err = err ?: blocks_load(&fs->upper, obj, marks->borrowed, &blocks);
	if (err)
		return err == -EBADMSG ? note(scan, DAMAGE_MAP, path) : err;
	if (blocks_is_complete(blocks))
		err = 0;
	else if (!origin)
		err = note(scan, DAMAGE_ORIGIN, path);
	else if (proof_fails(fs, marks, origin))
		err = -ESTALE;
	else if (blocks->needs_stamp)
		err = image_check_stamp(fs->image, origin, &blocks->head.stamp);
	blocks_free(blocks);
	return err == -ESTALE ? note(scan, DAMAGE_UNPROVEN, path) : err;
}

static int check_entry(struct scan *scan, const struct image_entry *parent, const char *path,
		       const struct layer_entry *entry)
{
	const struct marks *marks = &entry->marks;
	struct lineage lineage;
	int err;

	if (marks->damaged)
		return note(scan, DAMAGE_MARKER, path);
	err = lineage_trace(scan->fs, parent, entry, &lineage);
	if (err)
		return err;
	if (S_ISDIR(entry->attr.mode)) {
		if (marks->redirect && !marks->opaque && !lineage.lower)
			err = note(scan, DAMAGE_ORIGIN, path);
		return err ?: add_dir(scan, path, lineage.lower, marks->redirect);
	}
	if (marks->partial)
		return check_partial(scan, path, marks, lineage.lower);
	/* An indexed copy with no link has only its origin's names. */
	if (!lineage.lower && ((marks->metacopy && marks->borrowed) ||
			       (marks->lower_links && entry->attr.nlink == 1)))
		return note(scan, DAMAGE_ORIGIN, path);
	if (marks->metacopy && marks->borrowed && proof_fails(scan->fs, marks, lineage.lower))
		return note(scan, DAMAGE_UNPROVEN, path);
	return 0;
}

static int check_index_entry(struct scan *scan, const struct image_entry *parent, const char *path,
			     const struct layer_entry *entry)
{
	autoput struct store_obj *obj = NULL;

	if (S_ISDIR(entry->attr.mode))
		return 0;
	if (!index_is_unnamed(entry))
		return check_entry(scan, parent, path, entry);
	return store_walk(scan->fs->upper.root, path, &obj) ?: keep_map(scan, obj);
}

static int check_listing(struct scan *scan, const struct dir *dir,
			 const struct layer_listing *listing, typeof(check_entry) *check)
{
	int err = 0;

	for (size_t i = 0; !err && i < listing->count; i++) {
		const struct layer_entry *entry = &listing->entries[i];
		char stored[NAME_MAX + 1];
		autofree char *path = NULL;

		if (scan->check->is_cancelled(scan->check))
			return -ECANCELED;
		scan->check->objects++;
		if (entry->marks.whiteout)
			continue;
		err = marker_encode_name(entry->name, stored);
		if (err)
			return err;
		path = path_join(dir->path, stored);
		err = path ? note_failure(scan, path, check(scan, dir->lower, path, entry)) :
			     -ENOMEM;
	}
	return err;
}

static int read_dir(struct scan *scan, struct dir *dir)
{
	autolisting struct layer_listing listing = { 0 };
	const struct layer *upper = &scan->fs->upper;
	autoput struct store_obj *obj = NULL;
	int err = store_walk(upper->root, dir->path, &obj) ?: layer_list(upper, obj, &listing);

	err = err ? note_failure(scan, dir->path, err) :
		    check_listing(scan, dir, &listing, check_entry);
	/* Users choose how deep the others go, and all their paths could take gigabytes. */
	if (!dir->lower)
		free(take(&dir->path));
	return err;
}

static int read_index(struct scan *scan)
{
	autolisting struct layer_listing listing = { 0 };
	int err = layer_list_index(&scan->fs->upper, &listing);

	return err ? note_failure(scan, PATH_INDEX, err) :
		     check_listing(scan, &(struct dir){ .path = PATH_INDEX }, &listing,
				   check_index_entry);
}

/* What a redirect leads to must be hidden in its own place, as it is after a rename. */
static int check_redirect(struct scan *scan, const struct dir *dir)
{
	struct image *image = scan->fs->image;
	const struct image_entry *below = dir->lower;
	autoput struct store_obj *cover = NULL;
	const struct image_name *name;
	char stored[NAME_MAX + 1];
	autofree char *path = NULL;
	const struct dir *above;
	int err;

	for (;; below = image_parent(image, below)) {
		name = image_next_name(image, below, NULL);
		if (!name)
			return 0;
		above = merged_with(scan, image_parent(image, below));
		if (above)
			break;
	}
	if (marker_encode_name(image_string(image, name->text), stored))
		return 0;
	path = path_join(above->path, stored);
	err = path ? store_walk(scan->fs->upper.root, path, &cover) : -ENOMEM;
	if (err != -ENOENT)
		return err;
	err = note(scan, DAMAGE_SHOWN_TWICE, dir->path);
	if (!err && below == dir->lower)
		last_found(scan)->uncovered = take(&path);
	return err;
}

static int keep_leftover_map(void *context, const char *name, struct store_obj *obj,
			     const struct attr *attr)
{
	(void)name;
	return S_ISREG(attr->mode) ? keep_map(context, obj) : 0;
}

static int check_map_file(void *context, const char *name, struct store_obj *obj,
			  const struct attr *attr)
{
	struct scan *scan = context;
	autofree char *path = NULL;
	uint64_t file;

	(void)obj;
	if (!S_ISREG(attr->mode) || strlen(name) != MARKER_HEX_SIZE ||
	    !marker_parse_hex(name, &file) || table_find(&scan->maps, file | 1))
		return 0;
	path = path_join(PATH_MAPS, name);
	return path ? note(scan, DAMAGE_STRAY_MAP, path) : -ENOMEM;
}

static int read_maps(struct scan *scan)
{
	struct store_obj *work = scan->fs->work.dir;
	autoput struct store_obj *maps = NULL;
	int err = store_walk(scan->fs->upper.root, PATH_MAPS, &maps);

	if (err)
		return err == -ENOENT ? 0 : err;
	/* A deleted file that was open at a crash keeps its map file until the next mount. */
	err = work ? store_list(work, keep_leftover_map, scan) : 0;
	return err ?: store_list(maps, check_map_file, scan);
}

static int add_root(struct scan *scan)
{
	const struct layer *upper = &scan->fs->upper;
	automarks struct marks marks = { 0 };
	struct attr attr;
	int err =
		store_stat(upper->root, &attr) ?: layer_inspect(upper, upper->root, &attr, &marks);

	return err ?: add_dir(scan, "", marks.opaque ? NULL : image_root(scan->fs->image), false);
}

int scan_upper(struct unionfs *fs, struct union_check *check, struct damages *found)
{
	cleanup(scan_free) struct scan scan = { .fs = fs, .check = check, .found = found };
	int err;

	check->objects = 0;
	err = add_root(&scan) ?: read_index(&scan);
	for (size_t i = 0; !err && i < scan.dir_count; i++)
		err = read_dir(&scan, scan.dirs[i]);
	for (size_t i = 0; !err && !scan.has_duplicates && i < scan.dir_count; i++) {
		const struct dir *dir = scan.dirs[i];

		if (dir->redirected && dir->lower)
			err = note_failure(&scan, dir->path, check_redirect(&scan, dir));
	}
	if (err || scan.has_gaps)
		return err;
	return note_failure(&scan, PATH_MAPS, read_maps(&scan));
}
