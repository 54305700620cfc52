// SPDX-License-Identifier: Apache-2.0
#include "union/remove.h"

#include <errno.h>

#include "union/copy_up.h"
#include "union/posted.h"
#include "union/prefetch.h"
#include "union/recover/pending_names.h"

int removal_prepare(struct node *node)
{
	return !node_has_copy(node) && node->lower->linked ? copy_up_alone(node) : 0;
}

int removal_begin(struct removal *removal, const struct dentry *dentry, struct commit *commit)
{
	struct node *node = dentry->node;
	struct attr attr = { .nlink = 1 };
	int err = node && node_has_copy(node) && !S_ISDIR(node->type) ? node_stat(node, &attr) : 0;

	if (err)
		return err;
	*removal = (struct removal){ dentry, attr.nlink <= 1,
				     node && node->indexed && !dentry->occupied };
	dentry_withdraw(dentry);
	pending_names_reset(dentry->dir->fs);
	if (node) {
		node_withdraw(node, FUSEBPF_ATTR);
		pending_names_add(node, dentry->dir, dentry->stored, 0);
	}
	commit_displace(commit, dentry);
	return 0;
}

static void removal_finish(const struct removal *removal, const struct commit *commit)
{
	const struct dentry *dentry = removal->dentry;
	struct node *node = dentry->node;

	if (!node)
		return;
	if (removal->lower_link)
		node->lower_links = commit->links;
	node->parked = node->parked ?: commit->displaced;
	node_drop_name(node, dentry->dir, dentry->stored);
	node_set_dead(node, removal->last);
	posted_note_change(node);
	dentry->dir->subdirs -= S_ISDIR(node->type);
}

int removal_commit(const struct removal *removal, struct commit *commit)
{
	int err;

	if (removal->lower_link)
		commit_drop_lower_link(commit, removal->dentry->node);
	err = commit_run(commit);
	if (!err)
		removal_finish(removal, commit);
	return err;
}

static int check(struct dentry *dentry, struct node *dir, const char *name)
{
	guard_read(&dir->fs->tree_lock);
	return dentry_open_present(dentry, dir, name) ?: readdir_check_empty(dentry->node);
}

static int remove_name(const struct dentry *checked)
{
	struct node *dir = checked->dir;
	struct unionfs *fs = dir->fs;
	autocommit struct commit commit = { .fs = fs };
	autoput struct store_obj *dir_obj = NULL;
	autostage struct stage whiteout = { 0 };
	autodentry struct dentry dentry = { 0 };
	struct removal removal;
	int err;

	guard_write(&fs->tree_lock);
	err = dentry_reopen(&dentry, checked);
	if (!err)
		err = dentry.node ? removal_begin(&removal, &dentry, &commit) : -ENOENT;
	if (err)
		return err;
	if (!dentry.occupied && !removal.lower_link) {
		err = node_open(dir, &dir_obj) ?: layer_make_whiteout(dir_obj, dentry.stored);
		if (!err)
			removal_finish(&removal, &commit);
		return err;
	}
	if (dentry.lower) {
		err = stage_whiteout(&whiteout, &fs->work);
		if (err)
			return err;
		commit_place(&commit, &whiteout, place_of(&dentry), S_IFCHR);
	}
	err = removal_commit(&removal, &commit);
	if (!err)
		dentry_restore(&dentry);
	return err;
}

int union_remove(struct tree *tree, struct tree_name name, bool is_dir)
{
	struct unionfs *fs = union_of(tree);
	autoput_node struct node *dir = NULL;
	autodentry struct dentry dentry = { 0 };
	autousage struct usage_change change = { 0 };
	int err = node_get_writable(fs, name.dir, &dir);

	(void)is_dir;
	if (err)
		return err;
	prefetch_name(dir, name.name);
	err = check(&dentry, dir, name.name);
	if (err)
		return err;
	usage_begin_removal(&change, dentry.node, true);
	do
		err = copy_up(dir) ?: removal_prepare(dentry.node) ?: remove_name(&dentry);
	while ((err == -ENOSPC || err == -EDQUOT) && work_spend_reserve(&fs->work));
	return err;
}
