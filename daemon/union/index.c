// SPDX-License-Identifier: Apache-2.0
#include "union/index.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>

#include "base/log.h"
#include "layer/blocks.h"
#include "union/commit.h"
#include "union/copy_up.h"
#include "union/proof.h"

/* Linking is a precaution, which must not make a change to a file of 1,000 names slow. */
#define MAX_LINKED_NAMES 32

/* For a node that a predecessor has left. Its links and its markers say whether it lives. */
static int resume_entry(struct node *node, const struct layer_entry *entry)
{
	node->indexed = strdup(entry->name);
	if (!node->indexed)
		return -ENOMEM;
	node_take_marks(node, entry);
	node_set_copy(node, entry->marks.damaged ? COPY_DAMAGED : COPY_READY);
	node->lower_links = image_is_id(node->id) ? entry->marks.lower_links : 0;
	node_set_dead(node, entry->attr.nlink == 1U + !!node->parked && !entry->marks.lower_links);
	return 0;
}

static void supply_proof(struct unionfs *fs, const char *name, const struct image_entry *origin)
{
	autoput struct store_obj *obj = NULL;

	if (!store_walk(fs->index, name, &obj))
		proof_supply(fs, obj, origin);
}

static int load_entry(struct unionfs *fs, const struct layer_entry *entry)
{
	const struct image_entry *origin = NULL;
	autoput_node struct node *taken = NULL;
	struct lineage lineage;
	struct layer_entry readable = *entry;
	struct node *node;
	int err;

	/* The origin's names must give the error too, and not fall through to the image. */
	readable.marks.damaged = false;
	err = lineage_trace(fs, NULL, &readable, &lineage);
	if (err)
		return err;
	if (entry->marks.origin_text && lineage.lower) {
		taken = node_find(fs, lineage.lower->id);
		origin = taken ? NULL : lineage.lower;
	}
	/* The predecessor died just as it had made this copy. */
	if (taken && !node_has_copy(taken)) {
		node_attach_copy(taken, entry->attr.ino, COPY_DORMANT);
		return resume_entry(taken, entry);
	}
	if (!origin || entry->marks.damaged)
		log_error("upper layer, /" PATH_INDEX "/%s: %s", entry->name,
			  entry->marks.damaged ? "damaged marker" :
						 "its origin has changed or gone");
	else if (lineage_lacks_proof(entry, &lineage))
		supply_proof(fs, entry->name, origin);

	node = lineage_new_node(fs, origin ? origin->id : 0, entry, &lineage);
	if (node)
		node->indexed = strdup(entry->name);
	if (!node || !node->indexed) {
		node_free(node);
		return -ENOMEM;
	}
	node_set_sharing(node, SHARING_ENDED);
	if (node->markers.origin_changed)
		log_error("upper layer, /" PATH_INDEX "/%s: " UNPROVEN_MESSAGE, entry->name);
	if (entry->marks.damaged)
		node_set_copy(node, COPY_DAMAGED);
	node->ino = origin ? origin->attr.ino : lineage_own_number(fs, entry->attr.ino, NULL);
	node->lower_links = origin ? entry->marks.lower_links : 0;
	node_withdraw(node, FUSEBPF_ATTR | FUSEBPF_DATA);
	node_put(node_enter(node, entry->attr.ino));
	return 0;
}

bool index_is_unnamed(const struct layer_entry *entry)
{
	return entry->attr.nlink == 1 && !entry->marks.lower_links && !entry->marks.damaged;
}

int index_load(struct unionfs *fs)
{
	autolisting struct layer_listing listing = { 0 };
	int err = store_walk(fs->upper.root, PATH_INDEX, &fs->index);

	if (err)
		return err == -ENOENT ? 0 : err;
	err = layer_list(&fs->upper, fs->index, &listing);
	if (!err && !fs->is_resumed)
		err = recount_links(fs, &listing);
	for (size_t i = 0; !err && i < listing.count; i++) {
		const struct layer_entry *entry = &listing.entries[i];
		autoput_node struct node *known = node_find_copy(fs, entry->attr.ino);

		if (S_ISDIR(entry->attr.mode) || entry->marks.whiteout)
			continue;
		if (known && known->copy == COPY_DORMANT) {
			err = resume_entry(known, entry);
		} else if (index_is_unnamed(entry)) {
			fs->usage.doubts_note = true;
			blocks_remove_file(&fs->upper, fs->index, entry->name);
		} else {
			err = load_entry(fs, entry);
		}
	}
	return err;
}

int index_add(struct node *node, const struct stage *stage)
{
	struct unionfs *fs = node->fs;
	autofree char *name = NULL;
	uint64_t random[2];
	int err = fs->index ? 0 : private_dir_open(fs, NAME_INDEX, &fs->index);

	if (err)
		return err;
	if (getrandom(random, sizeof(random), 0) != sizeof(random))
		return -EIO;
	if (asprintf(&name, "%016jx%016jx", (uintmax_t)random[0], (uintmax_t)random[1]) < 0) {
		name = NULL;
		return -ENOMEM;
	}
	err = store_rename(fs->work.dir, work_text(stage->name).text, fs->index, name);
	if (err)
		return err;
	fs->commits++;
	node->indexed = take(&name);
	node->lower_links = node->lower->attr.nlink;
	return 0;
}

/* Whether it is a name of the indexed @node that only the image has. */
static bool is_lower_name(const struct dentry *dentry, const struct node *node)
{
	return dentry->node == node && !dentry->occupied && node->indexed;
}

int index_link_name(struct node *node, struct node *dir, const char *name)
{
	struct unionfs *fs = node->fs;
	autousage struct usage_change change = { 0 };
	int err = copy_up_alone(dir);

	if (err)
		return err;
	usage_begin(&change, node);
	/* The lock comes first, to outlast the staged link, which would count as a name. */
	guard_write(&fs->tree_lock);
	autocommit struct commit commit = { .fs = fs, .quiet = true };
	autoput struct store_obj *obj = NULL;
	autostage struct stage stage = { 0 };
	autodentry struct dentry dentry = { 0 };

	err = dentry_open(&dentry, dir, name);
	if (err || !is_lower_name(&dentry, node))
		return err;
	err = usage_claim_link(node) ?: node_open(node, &obj) ?: stage_link(&stage, &fs->work, obj);
	if (err)
		return err;
	dentry_note_change(dir, name);
	commit_place(&commit, &stage, place_of(&dentry), node->type);
	commit_drop_lower_link(&commit, node);
	err = commit_run(&commit);
	if (!err)
		node->lower_links = commit.links;
	return err;
}

/* Under tree_lock: the node that shows the image's directory @id, if one is known to. */
static struct node *find_shown(struct unionfs *fs, uint64_t id)
{
	const struct image_name *name =
		image_next_name(fs->image, image_entry(fs->image, id), NULL);
	autoput_node struct node *node = node_find(fs, name ? id : TREE_ROOT_ID);
	autoput_node struct node *parent = NULL;
	autodentry struct dentry dentry = { 0 };

	if (node && (node_has_copy(node) || node_is_dead(node)))
		return !node_is_dead(node) && node_is_named(node) ? take(&node) : NULL;
	parent = name ? find_shown(fs, name->dir) : NULL;
	if (!parent || dentry_open(&dentry, parent, image_string(fs->image, name->text)))
		return NULL;
	return dentry.node && dentry.node->id == id ? take(&dentry.node) : NULL;
}

static struct node *find_lower_name(struct node *node, const struct image_name *name)
{
	struct unionfs *fs = node->fs;
	autoput_node struct node *dir = NULL;
	autodentry struct dentry dentry = { 0 };

	guard_read(&fs->tree_lock);
	dir = node->lower_links ? find_shown(fs, name->dir) : NULL;
	if (!dir || dentry_open(&dentry, dir, image_string(fs->image, name->text)))
		return NULL;
	return is_lower_name(&dentry, node) ? take(&dir) : NULL;
}

void index_link_known_names(struct node *node)
{
	struct image *image = node->fs->image;
	const struct image_name *name;

	if (!image_is_id(node->id) || !node->lower->linked ||
	    atomic_exchange(&node->names_linked, true))
		return;
	name = image_next_name(image, node->lower, NULL);
	for (int i = 0; name && i < MAX_LINKED_NAMES; i++) {
		autoput_node struct node *dir = find_lower_name(node, name);

		if (dir && index_link_name(node, dir, image_string(image, name->text)))
			return;
		name = image_next_name(image, node->lower, name);
	}
}
