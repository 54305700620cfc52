// SPDX-License-Identifier: Apache-2.0
/*
 * Completing every copy that borrows, while the mount is in use. A rename can hide a file from a
 * walk, so the layer is walked until a walk finds nothing to do and nothing has moved meanwhile.
 */
#include <errno.h>
#include <sys/param.h>

#include "base/array.h"
#include "union/blocks/partial.h"
#include "union/lookup.h"

#define MAX_WALKS 8

struct held {
	struct node *node;
	uint64_t size;
};

struct nodes {
	struct held *items;
	size_t count;
};

struct walk {
	struct unionfs *fs;
	struct progress *progress;
	struct nodes dirs, files;
	uint64_t failures;
	int first_error;
	char *first_path;
};

static void nodes_free(struct nodes *nodes)
{
	for (size_t i = 0; i < nodes->count; i++)
		node_put(nodes->items[i].node);
	free(nodes->items);
	*nodes = (struct nodes){ 0 };
}

static void walk_free(struct walk *walk)
{
	nodes_free(&walk->dirs);
	nodes_free(&walk->files);
	free(walk->first_path);
}

/* It takes @path. One bad file does not keep the others from being completed. */
static void fail(struct walk *walk, int err, char *path)
{
	if (walk->failures++) {
		free(path);
		return;
	}
	walk->first_error = err;
	walk->first_path = path;
}

static int add(struct walk *walk, struct node *node)
{
	struct nodes *nodes = S_ISDIR(node->type) ? &walk->dirs : &walk->files;
	struct held *held = array_push(&nodes->items, &nodes->count);

	if (!held)
		return -ENOMEM;
	*held = (struct held){ node_hold(node), node->borrowed_size };
	return 0;
}

static int visit(struct walk *walk, struct node *dir, const char *name)
{
	autodentry struct dentry dentry = { 0 };
	int err = dentry_open(&dentry, dir, name);

	if (err || !dentry.node)
		return err;
	/* A hostile layer may show a directory twice. */
	if (S_ISDIR(dentry.node->type) && dentry.node->names->dir != dir)
		return 0;
	return S_ISDIR(dentry.node->type) || node_borrows(dentry.node) ? add(walk, dentry.node) : 0;
}

/* Exclusive, since the kernel keeps changes out of a directory only for its own lookups. */
static void scan(struct walk *walk, struct node *dir)
{
	autolisting struct layer_listing listing = { 0 };
	autoput struct store_obj *obj = NULL;
	int err;

	guard_write(&walk->fs->tree_lock);
	if (node_is_dead(dir))
		return;
	err = node_open(dir, &obj) ?: layer_list(&walk->fs->upper, obj, &listing);
	if (err) {
		fail(walk, err, node_path(dir, ""));
		return;
	}
	for (size_t i = 0; i < listing.count; i++) {
		const struct layer_entry *entry = &listing.entries[i];

		if (!S_ISDIR(entry->attr.mode) && !entry->marks.metacopy)
			continue;
		err = visit(walk, dir, entry->name);
		if (err)
			fail(walk, err, node_path(dir, entry->name));
	}
}

static int scan_index(struct walk *walk)
{
	autolisting struct layer_listing listing = { 0 };
	int err;

	guard_read(&walk->fs->tree_lock);
	err = layer_list_index(&walk->fs->upper, &listing);
	for (size_t i = 0; !err && i < listing.count; i++) {
		autoput_node struct node *node =
			node_find_copy(walk->fs, listing.entries[i].attr.ino);

		if (node && node_borrows(node) && !node_is_dead(node))
			err = add(walk, node);
	}
	return err;
}

static int compare_ids(const void *first, const void *second)
{
	const struct held *a = first, *b = second;

	return (a->node->id > b->node->id) - (a->node->id < b->node->id);
}

/* A file with several names has been found by each. */
static void count_files(struct walk *walk)
{
	struct nodes *files = &walk->files;
	size_t kept = 0;

	if (files->count)
		qsort(files->items, files->count, sizeof(*files->items), compare_ids);
	for (size_t i = 0; i < files->count; i++) {
		if (kept && files->items[kept - 1].node == files->items[i].node) {
			node_put(files->items[i].node);
			continue;
		}
		files->items[kept++] = files->items[i];
		walk->progress->files++;
		walk->progress->bytes += files->items[i].size;
	}
	files->count = kept;
}

static int find_files(struct walk *walk)
{
	int err = scan_index(walk) ?: add(walk, walk->fs->root);

	while (!err && walk->dirs.count) {
		autoput_node struct node *dir = walk->dirs.items[--walk->dirs.count].node;

		scan(walk, dir);
		err = walk->progress->report(walk->progress);
	}
	count_files(walk);
	return err;
}

static int complete(struct walk *walk, const struct held *file)
{
	struct progress *progress = walk->progress;
	uint64_t before = progress->bytes_done, offset = 0;
	int err = 0, stop = 0;

	while (!err && !stop && node_borrows(file->node) && !node_is_dead(file->node)) {
		stop = progress->report(progress);
		err = stop ? 0 : partial_fill_some(file->node, &offset);
		progress->bytes_done = before + MIN(offset, file->size);
	}
	if (err)
		fail(walk, err, node_describe(file->node));
	if (!err && !stop) {
		progress->files_done++;
		progress->bytes_done = before + file->size;
	}
	return stop;
}

int union_flatten(struct unionfs *fs, struct progress *progress, struct error *error)
{
	cleanup(walk_free) struct walk walk = { .fs = fs, .progress = progress };
	bool found = true;
	int err = 0;

	if (!fs->upper.root)
		return error_set(error, -EROFS, "it has no upper layer");
	fs->changed = true;
	for (int walks = 0; !err && found && !walk.failures && walks < MAX_WALKS; walks++) {
		uint64_t moves = fs->moves;

		err = find_files(&walk);
		found = walk.files.count || fs->moves != moves;
		for (size_t i = 0; !err && i < walk.files.count; i++)
			err = complete(&walk, &walk.files.items[i]);
		nodes_free(&walk.files);
	}
	err = err ?: union_sync(&fs->tree);
	if (err)
		return error_errno(error, err, "stopped");
	if (walk.failures)
		return error_errno(error, walk.first_error,
				   "cannot complete %ju of its files; the first is /%s",
				   (uintmax_t)walk.failures, walk.first_path ?: "");
	return found ? error_set(error, -EBUSY, "its users keep changing or moving files") : 0;
}
