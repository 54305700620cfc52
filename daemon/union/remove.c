// SPDX-License-Identifier: Apache-2.0
#include "union/remove.h"

#include <errno.h>

#include "union/copy_up.h"
#include "union/recover/pending_names.h"
#include "union/list.h"

int removal_check(struct node *node)
{
	return S_ISDIR(node->type) ? list_check_empty(node) : 0;
}

int removal_prepare(struct node *node)
{
	return !node->upper && node->lower->linked ? copy_up_alone(node) : 0;
}

int removal_begin(struct removal *removal, const struct slot *slot, struct commit *commit)
{
	struct node *node = slot->node;
	struct attr attr = { .nlink = 1 };
	int err = node && node->upper && !S_ISDIR(node->type) ? node_stat(node, &attr) : 0;

	if (err)
		return err;
	*removal =
		(struct removal){ slot, attr.nlink <= 1, node && node->indexed && !slot->occupied };
	slot_withdraw(slot);
	pending_names_reset(slot->dir->fs);
	if (node) {
		node_withdraw(node, FUSEBPF_ATTR);
		pending_names_add(node, slot->dir, slot->stored, 0);
	}
	commit_displace(commit, slot);
	return 0;
}

static void removal_finish(const struct removal *removal, const struct commit *commit)
{
	const struct slot *slot = removal->slot;
	struct node *node = slot->node;

	if (!node)
		return;
	if (removal->lower_link)
		node->lower_links = commit->links;
	node->parked = node->parked ?: commit->displaced;
	node_drop_name(node, slot->dir, slot->stored);
	node_set_dead(node, removal->last);
	slot->dir->subdirs -= S_ISDIR(node->type);
}

int removal_commit(const struct removal *removal, struct commit *commit)
{
	int err;

	if (removal->lower_link)
		commit_drop_lower_link(commit, removal->slot->node);
	err = commit_run(commit);
	if (!err)
		removal_finish(removal, commit);
	return err;
}

static int open_present(struct slot *slot, struct node *dir, const char *name)
{
	return slot_open(slot, dir, name) ?: slot->node ? 0 : -ENOENT;
}

static int check(struct slot *slot, struct node *dir, const char *name)
{
	guard_read(&dir->fs->tree_lock);
	return open_present(slot, dir, name) ?: removal_check(slot->node);
}

static int remove_name(struct node *dir, const char *name)
{
	struct unionfs *fs = dir->fs;
	autocommit struct commit commit = { .fs = fs };
	autoput struct store_obj *dir_obj = NULL;
	autostage struct stage whiteout = { 0 };
	autoslot struct slot slot = { 0 };
	struct removal removal;
	int err;

	guard_write(&fs->tree_lock);
	err = open_present(&slot, dir, name) ?: removal_begin(&removal, &slot, &commit);
	if (err)
		return err;
	if (!slot.occupied && !removal.lower_link) {
		err = node_open(dir, &dir_obj) ?: layer_make_whiteout(dir_obj, slot.stored);
		if (!err)
			removal_finish(&removal, &commit);
		return err;
	}
	if (slot.lower) {
		err = stage_whiteout(&whiteout, &fs->work, &fs->upper);
		if (err)
			return err;
		commit_move(&commit, place_in_work(whiteout.name), place_of(&slot), whiteout.ino,
			    S_IFCHR);
	}
	err = removal_commit(&removal, &commit);
	if (!err) {
		stage_take(&whiteout);
		slot_restore(&slot);
	}
	return err;
}

int union_remove(struct unionfs *fs, uint64_t dir_id, const char *name)
{
	autoput_node struct node *dir = NULL;
	autoslot struct slot slot = { 0 };
	int err = node_get_writable(fs, dir_id, &dir) ?: check(&slot, dir, name);

	if (err)
		return err;
	do
		err = copy_up(dir) ?: removal_prepare(slot.node) ?: remove_name(dir, name);
	while ((err == -ENOSPC || err == -EDQUOT) && work_spend_reserve(&fs->work));
	return err;
}
