// SPDX-License-Identifier: Apache-2.0
#include "union/lookup.h"

#include <errno.h>
#include <string.h>

#include "base/log.h"
#include "image/publish.h"
#include "layer/number.h"
#include "union/dir_cache.h"
#include "union/name_filter.h"
#include "union/prefetch.h"
#include "union/proof.h"
#include "union/recover/restore.h"

static int trace_dir(struct image *image, const struct image_entry *parent,
		     const struct layer_entry *entry, struct lineage *lineage)
{
	const struct image_entry *lower = NULL;
	int err = 0;

	if (!entry->marks.opaque)
		err = image_resolve(image, parent, entry->marks.redirect ?: entry->name, &lower);
	if (!err && lower && S_ISDIR(lower->attr.mode))
		*lineage = (struct lineage){ lower->attr.ino, lower };
	return err;
}

static int trace_file(struct image *image, const struct image_entry *parent,
		      const struct layer_entry *entry, struct lineage *lineage)
{
	const struct image_entry *origin = NULL, *bytes;
	const struct marks *marks = &entry->marks;
	int err = 0;

	if (marks->origin_text)
		err = image_find_origin(image, marks, entry->attr.mode, &origin);
	if (err)
		return err;
	/* Outside the index, a copy is not the file that the origin's other names still show. */
	if (origin && !origin->linked)
		lineage->ino = origin->attr.ino;
	lineage->lower = origin;
	if (!marks->metacopy)
		return 0;

	bytes = origin;
	if (marks->redirect || !marks->origin_text)
		err = image_resolve(image, parent, marks->redirect ?: entry->name, &bytes);
	if (err || !bytes || (marks->origin_text && bytes != origin) ||
	    !S_ISREG(bytes->attr.mode) || bytes->damaged || bytes->attr.size < marks->borrowed)
		bytes = NULL;
	lineage->lower = bytes;
	return err;
}

uint64_t lineage_own_number(const struct unionfs *fs, uint64_t upper_ino, const struct marks *marks)
{
	if (marks && marks->number)
		return number_of_stored(marks->number, image_layer_count(fs->image));
	return number_in_upper(&fs->upper, upper_ino, image_layer_count(fs->image));
}

int lineage_trace(struct unionfs *fs, const struct image_entry *parent,
		  const struct layer_entry *entry, struct lineage *lineage)
{
	*lineage = (struct lineage){ lineage_own_number(fs, entry->attr.ino, &entry->marks), NULL };
	if (entry->marks.damaged)
		return -EIO;
	if (S_ISDIR(entry->attr.mode))
		return trace_dir(fs->image, parent, entry, lineage);
	return trace_file(fs->image, parent, entry, lineage);
}

static enum node_data data_of(const struct node *node, const struct marks *marks)
{
	if (!S_ISREG(node->type) || !marks->metacopy)
		return DATA_OWN;
	if (marks->partial)
		return DATA_MAP_UNREAD;
	return marks->unsized ? DATA_UNSIZED : DATA_METACOPY;
}

static enum node_anchor anchor_of(const struct marks *marks)
{
	if (!marks->redirect)
		return marks->opaque ? ANCHOR_OPAQUE : ANCHOR_NONE;
	return marks->opaque || *marks->redirect == '/' ? ANCHOR_ABSOLUTE : ANCHOR_RELATIVE;
}

void node_take_marks(struct node *node, const struct layer_entry *entry)
{
	const struct marks *marks = &entry->marks;

	node_set_data(node, data_of(node, marks));
	node_set_anchor(node, anchor_of(marks));
	node->borrowed_size = marks->borrowed;
	node->markers.has_origin = marks->origin_text;
	node->markers.origin_changed =
		marks->metacopy && node->lower && proof_fails(node->fs, marks, node->lower);
	node->markers.holds_mtime = marks->holds_mtime;
	node->markers.mtime = entry->attr.mtime;
}

struct node *lineage_new_node(struct unionfs *fs, uint64_t id, const struct layer_entry *entry,
			      const struct lineage *lineage)
{
	struct node *node = node_new(fs, id, entry->attr.mode);

	if (!node)
		return NULL;
	node->ino = lineage->ino;
	node->lower = lineage->lower;
	node_take_marks(node, entry);
	return node;
}

int lookup_scan_dir(struct node *node, struct store_obj *obj)
{
	autolisting struct layer_listing listing = { 0 };
	struct unionfs *fs = node->fs;
	int err = node->lower ? image_fill(fs->image, node->lower) : 0;

	err = err ?: layer_list(&fs->upper, obj, &listing);
	if (err)
		return err;
	/* Any but the root may have been moved, and then lists another "..". */
	node_withdraw(node, FUSEBPF_ATTR | (node == fs->root ? 0 : FUSEBPF_DATA));
	name_filter_start(node, &listing);
	node->subdirs = node->lower ? node->lower->subdirs : 0;
	for (size_t i = 0; !err && i < listing.count; i++) {
		const struct image_entry *covered;

		err = image_find(fs->image, node->lower, listing.entries[i].name, &covered);
		node->subdirs += S_ISDIR(listing.entries[i].attr.mode) -
				 (covered && S_ISDIR(covered->attr.mode));
		node_withdraw_name(node, listing.entries[i].name);
	}
	return err;
}

bool lineage_lacks_proof(const struct layer_entry *entry, const struct lineage *lineage)
{
	const struct marks *marks = &entry->marks;

	/* A partial file must first pass its stamp, which takes its map. */
	return lineage->lower && marks->origin_text && !marks->has_proof && !marks->partial;
}

static int log_damage(const struct dentry *dentry, const char *problem)
{
	autofree char *path = node_path(dentry->dir, dentry->stored);

	log_error("upper layer, /%s: %s", path ?: dentry->stored, problem);
	return -EIO;
}

static int instantiate(struct dentry *dentry, struct store_obj *obj, struct attr *attr)
{
	struct layer_entry entry = { (char *)dentry->name, .attr = *attr };
	struct unionfs *fs = dentry->dir->fs;
	automarks struct marks marks = { 0 };
	struct lineage lineage;
	struct node *node;
	bool merges;
	int err;

	err = layer_inspect(&fs->upper, obj, &entry.attr, &marks);
	if (err || marks.whiteout)
		return err;
	if (marks.damaged)
		return log_damage(dentry, "damaged marker");
	entry.marks = marks;
	err = lineage_trace(fs, dentry->dir->lower, &entry, &lineage);
	if (err)
		return err;
	if (marks.metacopy && !lineage.lower)
		log_damage(dentry, "its origin has changed or gone");

	if (marks.metacopy && lineage_lacks_proof(&entry, &lineage))
		proof_supply(fs, obj, lineage.lower);

	merges = S_ISDIR(attr->mode) && lineage.lower;
	node = lineage_new_node(fs, merges ? lineage.lower->id : 0, &entry, &lineage);
	if (!node)
		return -ENOMEM;
	if (node->markers.origin_changed)
		log_damage(dentry, UNPROVEN_MESSAGE);
	/* Before the kernel has the id, by which BPF would show what the copy hides. */
	err = merges ? lookup_scan_dir(node, obj) : 0;
	if (err) {
		node_free(node);
		return err;
	}
	dentry->node = node_enter(node, dentry->upper_ino);
	if (dentry->node)
		return 0;
	return log_damage(dentry, "its redirect leads to a directory that is shown elsewhere");
}

static int open_upper(struct dentry *dentry)
{
	struct unionfs *fs = dentry->dir->fs;
	autoput struct store_obj *dir = NULL, *obj = NULL;
	autoname struct node_name *name = node_name_new(dentry->dir->fs, dentry->stored);
	struct attr attr;
	int err;

	if (fs->stuck)
		return -EIO;
	if (!name)
		return -ENOMEM;
	err = node_open(dentry->dir, &dir) ?: store_walk(dir, dentry->stored, &obj);
	if (err)
		return err == -ENOENT ? 0 : err;
	err = store_stat(obj, &attr);
	if (err)
		return err;

	dentry->occupied = true;
	dentry->upper_ino = layer_ino(&fs->upper, &attr);
	dentry->node = node_find_copy(fs, dentry->upper_ino);
	err = dentry->node ? restore_wake(dentry->node, obj) : instantiate(dentry, obj, &attr);
	if (!dentry->node)
		return err;
	node_add_name(dentry->node, dentry->dir, take(&name));
	object_cache_add(dentry->node, obj);
	return err;
}

static int open_lower(struct dentry *dentry)
{
	int err = node_get_as_is(dentry->dir->fs, dentry->lower->id, &dentry->node);

	if (!err && node_has_copy(dentry->node) && !dentry->node->indexed)
		return log_damage(dentry, "a redirect shows this directory elsewhere");
	return err;
}

int dentry_open(struct dentry *dentry, struct node *dir, const char *name)
{
	int err;

	dentry_close(dentry);
	*dentry = (struct dentry){ .dir = dir, .name = name };
	if (node_is_dead(dir) || !strcmp(name, ".") || !strcmp(name, ".."))
		return -ENOENT;
	err = marker_encode_name(name, dentry->stored) ?:
		      image_find(dir->fs->image, dir->lower, name, &dentry->lower);
	if (!err && node_has_copy(dir) && (dir->fs->stuck || name_filter_may_have(dir, name)))
		err = open_upper(dentry);
	if (!err && !dentry->occupied && dentry->lower)
		err = open_lower(dentry);
	return err;
}

int dentry_reopen(struct dentry *dentry, const struct dentry *earlier)
{
	const struct unionfs *fs = earlier->dir->fs;

	/* A copy-up may have filled the name, and a staged store has to see it again. */
	if (!earlier->occupied || !earlier->node || fs->staged || fs->stuck)
		return dentry_open(dentry, earlier->dir, earlier->name);
	*dentry = *earlier;
	node_hold(dentry->node);
	return 0;
}

int dentry_open_present(struct dentry *dentry, struct node *dir, const char *name)
{
	int err = dentry_open(dentry, dir, name);

	return !err && !dentry->node ? -ENOENT : err;
}

int dentry_open_missing(struct dentry *dentry, struct node *dir, const char *name)
{
	int err = dentry_open(dentry, dir, name);

	return !err && dentry->node ? -EEXIST : err;
}

void dentry_close(struct dentry *dentry)
{
	node_put(take(&dentry->node));
}

void dentry_note_change(struct node *dir, const char *name)
{
	name_filter_add(dir, name);
	dir_cache_note_change(dir, name);
}

void dentry_withdraw(const struct dentry *dentry)
{
	dentry_note_change(dentry->dir, dentry->name);
	node_withdraw_name(dentry->dir, dentry->name);
}

void dentry_restore(const struct dentry *dentry)
{
	if (!dentry->lower)
		node_restore_name(dentry->dir, dentry->name);
}

int union_lookup(struct unionfs *fs, struct tree_name name, struct tree_entry *entry)
{
	autoput_node struct node *dir = NULL;
	autodentry struct dentry dentry = { 0 };
	int err = node_get(fs, name.dir, &dir);

	*entry = (struct tree_entry){ 0 };
	if (err)
		return err;
	prefetch_name(dir, name.name);
	guard_read(&fs->tree_lock);
	err = dentry_open(&dentry, dir, name.name);
	if (!err && dentry.node)
		err = node_stat(dentry.node, &entry->attr);
	if (!err && dentry.node)
		node_hand_out(dentry.node, entry);
	if (!err && node_publishes(dir))
		publish_lookup(fs->image, dir->lower, name.name,
			       dentry.occupied ? NULL : dentry.lower);
	return err;
}
