// SPDX-License-Identifier: Apache-2.0
/* Renaming: an object gets a copy whose markers hold under any name, and one commit moves it. */
#include <errno.h>
#include <stdio.h>

#include "union/blocks/unsaved.h"
#include "union/copy_up.h"
#include "union/index.h"
#include "union/posted.h"
#include "union/prefetch.h"
#include "union/recover/pending_names.h"
#include "union/remove.h"

struct renaming {
	struct unionfs *fs;
	bool exchange;
	struct dentry from, to; /* their directories are held too */
	struct node_name *new_from, *new_to;
};

static void renaming_free(struct renaming *renaming)
{
	dentry_close(&renaming->from);
	dentry_close(&renaming->to);
	node_put(renaming->from.dir);
	node_put(renaming->to.dir);
	node_name_drop(&renaming->new_from);
	node_name_drop(&renaming->new_to);
}

/* Under tree_lock. */
static int open_dentries(struct renaming *renaming)
{
	/* Each node is held throughout, since an untouched one would not outlive its dentry. */
	autodentry struct dentry from = renaming->from, to = renaming->to;
	int err;

	renaming->from.node = renaming->to.node = NULL;
	err = dentry_reopen(&renaming->from, &from) ?: dentry_reopen(&renaming->to, &to);
	if (!err && (!renaming->from.node || (renaming->exchange && !renaming->to.node)))
		return -ENOENT;
	return err;
}

static int check(struct renaming *renaming, unsigned int flags)
{
	struct node *target;
	int err;

	guard_read(&renaming->fs->tree_lock);
	err = open_dentries(renaming);
	target = renaming->to.node;
	if (err || !target || renaming->exchange)
		return err;
	if (flags & RENAME_NOREPLACE)
		return -EEXIST;
	/* The kernel has checked this, unless a create that failed has left it a name that it lacks. */
	if (S_ISDIR(target->type) != S_ISDIR(renaming->from.node->type))
		return S_ISDIR(target->type) ? -EISDIR : -ENOTDIR;
	return target == renaming->from.node ? 0 : readdir_check_empty(target);
}

static int make_movable(const struct dentry *dentry, const struct dentry *destination)
{
	struct node *node = dentry->node;
	int err = copy_up_alone(node);

	/* No crash must keep the rename without the blocks that were written before it. */
	if (!err && !node->fs->is_volatile)
		err = unsaved_flush(node);
	/* It will list another "..". */
	if (!err && S_ISDIR(node->type))
		node_withdraw(node, FUSEBPF_DATA);
	if (!err && !dentry->occupied && node->indexed)
		err = index_link_name(node, dentry->dir, dentry->name);
	return err ?: copy_up_anchor(node, destination->lower);
}

static int prepare(struct renaming *renaming)
{
	struct dentry *from = &renaming->from, *to = &renaming->to;
	int err;

	renaming->new_from = node_name_new(renaming->fs, from->stored);
	renaming->new_to = node_name_new(renaming->fs, to->stored);
	if (!renaming->new_from || !renaming->new_to)
		return -ENOMEM;
	err = copy_up(from->dir) ?: copy_up(to->dir) ?: make_movable(from, to);
	if (err || !to->node)
		return err;
	return renaming->exchange ? make_movable(to, from) : removal_prepare(to->node);
}

static void announce_move(const struct dentry *from, const struct dentry *to)
{
	pending_names_add(from->node, from->dir, from->stored, 0);
	pending_names_add(from->node, to->dir, to->stored, 0);
}

static void note_move(const struct dentry *from, const struct dentry *to, struct node_name **name)
{
	from->dir->fs->moves += S_ISDIR(from->node->type) || node_borrows(from->node);
	node_drop_name(from->node, from->dir, from->stored);
	node_add_name(from->node, to->dir, take(name));
	posted_note_change(from->node);
	from->dir->subdirs -= S_ISDIR(from->node->type);
	to->dir->subdirs += S_ISDIR(from->node->type);
}

static int exchange(struct renaming *renaming)
{
	const struct dentry *from = &renaming->from, *to = &renaming->to;
	struct place aside = place_in_work(work_new_name(&renaming->fs->work));
	autocommit struct commit commit = { .fs = renaming->fs };
	int err;

	dentry_withdraw(to);
	pending_names_reset(renaming->fs);
	announce_move(from, to);
	announce_move(to, from);
	commit_move(&commit, place_of(to), aside, to->upper_ino, to->node->type);
	commit_move(&commit, place_of(from), place_of(to), from->upper_ino, from->node->type);
	commit_move(&commit, aside, place_of(from), to->upper_ino, to->node->type);
	err = commit_run(&commit);
	if (err)
		return err;
	note_move(from, to, &renaming->new_to);
	note_move(to, from, &renaming->new_from);
	return 0;
}

static int replace(struct renaming *renaming)
{
	const struct dentry *from = &renaming->from, *to = &renaming->to;
	struct unionfs *fs = renaming->fs;
	autocommit struct commit commit = { .fs = fs };
	autostage struct stage whiteout = { 0 };
	struct removal removal;
	int err;

	err = from->lower ? stage_whiteout(&whiteout, &fs->work) : 0;
	err = err ?: removal_begin(&removal, to, &commit);
	if (err)
		return err;
	announce_move(from, to);
	commit_move(&commit, place_of(from), place_of(to), from->upper_ino, from->node->type);
	if (from->lower)
		commit_place(&commit, &whiteout, place_of(from), S_IFCHR);
	err = removal_commit(&removal, &commit);
	if (err)
		return err;
	note_move(from, to, &renaming->new_to);
	dentry_restore(from);
	return 0;
}

static int run(struct renaming *renaming)
{
	int err;

	guard_write(&renaming->fs->tree_lock);
	err = open_dentries(renaming);
	if (err)
		return err;
	dentry_withdraw(&renaming->from);
	return renaming->exchange ? exchange(renaming) : replace(renaming);
}

static uint64_t id_if_dir(const struct node *node)
{
	return S_ISDIR(node->type) ? node->id : 0;
}

int union_rename(struct tree *tree, struct tree_name from, struct tree_name to, unsigned int flags,
		 uint64_t rehomed[2])
{
	struct unionfs *fs = union_of(tree);
	cleanup(renaming_free) struct renaming renaming = {
		.fs = fs,
		.from.name = from.name,
		.to.name = to.name,
		.exchange = flags & RENAME_EXCHANGE,
	};
	autousage struct usage_change change = { 0 };
	int err;

	rehomed[0] = rehomed[1] = 0;
	if (flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE))
		return -EINVAL;
	err = node_get_writable(fs, from.dir, &renaming.from.dir) ?:
		      node_get(fs, to.dir, &renaming.to.dir);
	if (err)
		return err;
	prefetch_name(renaming.from.dir, from.name);
	prefetch_name(renaming.to.dir, to.name);
	err = check(&renaming, flags);
	if (err || renaming.from.node == renaming.to.node)
		return err;
	usage_begin_removal(&change, renaming.to.node, false);
	err = prepare(&renaming) ?: run(&renaming);
	if (!err && from.dir != to.dir) {
		rehomed[0] = id_if_dir(renaming.from.node);
		rehomed[1] = renaming.exchange ? id_if_dir(renaming.to.node) : 0;
	}
	return err;
}
