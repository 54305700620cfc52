// SPDX-License-Identifier: Apache-2.0
/* Looking up a name: the upper layer first, then the image. */
#include "union/slot.h"

#include <errno.h>
#include <string.h>

#include "base/log.h"
#include "image/publish.h"
#include "layer/number.h"
#include "union/listing.h"
#include "union/proof.h"
#include "union/recover/restore.h"
#include "union/name_filter.h"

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
		err = image_find_origin(image, &marks->origin, entry->attr.mode, &origin);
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

uint64_t slot_own_number(const struct unionfs *fs, uint64_t upper_ino)
{
	return number_in_upper(&fs->upper, upper_ino, image_layer_count(fs->image));
}

int slot_trace(struct unionfs *fs, const struct image_entry *parent,
	       const struct layer_entry *entry, struct lineage *lineage)
{
	*lineage = (struct lineage){ slot_own_number(fs, entry->attr.ino), NULL };
	if (entry->marks.damaged)
		return -EIO;
	if (S_ISDIR(entry->attr.mode))
		return trace_dir(fs->image, parent, entry, lineage);
	return trace_file(fs->image, parent, entry, lineage);
}

void slot_take_marks(struct node *node, const struct layer_entry *entry)
{
	const struct marks *marks = &entry->marks;

	node->borrows = marks->metacopy;
	node->origin_changed =
		marks->metacopy && node->lower && proof_fails(node->fs, marks, node->lower);
	node->borrowed_size = marks->borrowed;
	node->partial = marks->partial;
	node->unsized = marks->unsized;
	node->has_origin = marks->origin_text;
	node->has_redirect = marks->redirect;
	node->anperiodicd = marks->opaque || (marks->redirect && *marks->redirect == '/');
	node->holds_mtime = marks->holds_mtime;
	node->mtime = entry->attr.mtime;
}

struct node *slot_new_node(struct unionfs *fs, uint64_t id, const struct layer_entry *entry,
			   const struct lineage *lineage)
{
	struct node *node = node_new(fs, id, entry->attr.mode);

	if (!node)
		return NULL;
	node->ino = lineage->ino;
	node->lower = lineage->lower;
	slot_take_marks(node, entry);
	return node;
}

int slot_survey(struct node *node, struct store_obj *obj)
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

bool slot_lacks_proof(const struct layer_entry *entry, const struct lineage *lineage)
{
	const struct marks *marks = &entry->marks;

	/* A partial file must first pass its stamp, which takes its map. */
	return lineage->lower && marks->origin_text && !marks->has_proof && !marks->partial;
}

static int complain(const struct slot *slot, const char *problem)
{
	autofree char *path = node_path(slot->dir, slot->stored);

	log_error("upper layer, /%s: %s", path ?: slot->stored, problem);
	return -EIO;
}

static int instantiate(struct slot *slot, struct store_obj *obj, struct attr *attr)
{
	struct layer_entry entry = { (char *)slot->name, .attr = *attr };
	struct unionfs *fs = slot->dir->fs;
	automarks struct marks marks = { 0 };
	struct lineage lineage;
	struct node *node;
	bool merges;
	int err;

	err = layer_inspect(&fs->upper, obj, &entry.attr, &marks);
	if (err || marks.whiteout)
		return err;
	if (marks.damaged)
		return complain(slot, "damaged marker");
	entry.marks = marks;
	err = slot_trace(fs, slot->dir->lower, &entry, &lineage);
	if (err)
		return err;
	if (marks.metacopy && !lineage.lower)
		complain(slot, "its origin has changed or gone");

	if (marks.metacopy && slot_lacks_proof(&entry, &lineage))
		proof_supply(fs, obj, lineage.lower);

	merges = S_ISDIR(attr->mode) && lineage.lower;
	node = slot_new_node(fs, merges ? lineage.lower->id : 0, &entry, &lineage);
	if (!node)
		return -ENOMEM;
	if (node->origin_changed)
		complain(slot, SLOT_UNPROVEN);
	/* Before the kernel has the id, by which BPF would show what the copy hides. */
	err = merges ? slot_survey(node, obj) : 0;
	if (err) {
		node_free(node);
		return err;
	}
	slot->node = node_enter(node, slot->upper_ino);
	return slot->node ?
		       0 :
		       complain(slot, "its redirect leads to a directory that is shown elsewhere");
}

static int open_upper(struct slot *slot)
{
	struct unionfs *fs = slot->dir->fs;
	autoput struct store_obj *dir = NULL, *obj = NULL;
	autoname struct node_name *name = node_name_new(slot->dir->fs, slot->stored);
	struct attr attr;
	int err;

	if (!name || fs->stuck)
		return fs->stuck ? -EIO : -ENOMEM;
	err = node_open(slot->dir, &dir) ?: store_walk(dir, slot->stored, &obj);
	if (err)
		return err == -ENOENT ? 0 : err;
	err = store_stat(obj, &attr);
	if (err)
		return err;

	slot->occupied = true;
	slot->upper_ino = layer_ino(&fs->upper, &attr);
	slot->node = node_find_copy(fs, slot->upper_ino);
	err = slot->node ? restore_wake(slot->node, obj) : instantiate(slot, obj, &attr);
	if (!slot->node)
		return err;
	node_add_name(slot->node, slot->dir, take(&name));
	recent_add(slot->node, obj);
	return err;
}

static int open_lower(struct slot *slot)
{
	int err = node_get_as_is(slot->dir->fs, slot->lower->id, &slot->node);

	if (!err && slot->node->upper && !slot->node->indexed)
		return complain(slot, "a redirect shows this directory elsewhere");
	return err;
}

int slot_open(struct slot *slot, struct node *dir, const char *name)
{
	int err;

	slot_close(slot);
	*slot = (struct slot){ .dir = dir, .name = name };
	if (dir->dead || !strcmp(name, ".") || !strcmp(name, ".."))
		return -ENOENT;
	err = marker_encode_name(name, slot->stored) ?:
		      image_find(dir->fs->image, dir->lower, name, &slot->lower);
	if (!err && dir->upper && (dir->fs->stuck || name_filter_may_have(dir, name)))
		err = open_upper(slot);
	return err || slot->occupied || !slot->lower ? err : open_lower(slot);
}

void slot_close(struct slot *slot)
{
	node_put(take(&slot->node));
}

void slot_note_change(struct node *dir, const char *name)
{
	name_filter_add(dir, name);
	listing_note_change(dir, name);
}

void slot_withdraw(const struct slot *slot)
{
	slot_note_change(slot->dir, slot->name);
	node_withdraw_name(slot->dir, slot->name);
}

void slot_restore(const struct slot *slot)
{
	if (!slot->lower)
		node_restore_name(slot->dir, slot->name);
}

int union_lookup(struct unionfs *fs, uint64_t dir_id, const char *name, struct union_entry *entry)
{
	autoput_node struct node *dir = NULL;
	autoslot struct slot slot = { 0 };
	int err = node_get(fs, dir_id, &dir);

	*entry = (struct union_entry){ 0 };
	if (err)
		return err;
	guard_read(&fs->tree_lock);
	err = slot_open(&slot, dir, name);
	if (!err && slot.node)
		err = node_stat(slot.node, &entry->attr);
	if (!err && slot.node)
		node_hand_out(slot.node, entry);
	if (!err && node_publishes(dir))
		publish_lookup(fs->image, dir->lower, name, slot.occupied ? NULL : slot.lower);
	return err;
}
