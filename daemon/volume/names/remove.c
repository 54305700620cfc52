// SPDX-License-Identifier: Apache-2.0
/* Taking a name from an object, by removing it or by a rename. */
#include <stdio.h>

#include "volume/names/hidden.h"
#include "volume/names/names.h"
#include "volume/publish.h"
#include "volume/recover/redo.h"

static int dentry_open(struct volume *volume, struct tree_name name, struct dentry *dentry)
{
	int err = vref_get(volume, name.dir, &dentry->dir);

	dentry->name = name.name;
	return err ?: names_find(&dentry->dir, name.name, &dentry->found);
}

static void note_removal(const struct dentry *dentry)
{
	struct vnode *node = dentry->found.ref.node;
	bool was_last = S_ISDIR(dentry->found.attr.mode) || dentry->found.attr.nlink == 1;

	if (!node)
		return;
	if (was_last || vnode_is_at(node, dentry->dir.node, dentry->name))
		vnode_move(node, dentry->dir.node, NULL);
	guard(&node->volume->lock);
	node->is_pinned |= was_last || node->cell->has_unseen_opens;
}

static int clear_hidden_files(const struct dentry *dentry)
{
	/* The kernel has looked it up, unless another client has replaced it since. */
	return dentry->found.ref.node ? hidden_clear_dir(&dentry->found.ref, &dentry->dir) :
					-ENOTEMPTY;
}

static int remove_now(const struct dentry *dentry)
{
	struct store_obj *dir = dentry->dir.obj;
	bool is_dir = S_ISDIR(dentry->found.attr.mode);
	int err = store_remove(dir, dentry->name, is_dir);

	if (is_dir && err == -ENOTEMPTY)
		err = clear_hidden_files(dentry) ?: store_remove(dir, dentry->name, true);
	if (!err)
		note_removal(dentry);
	return err;
}

static int remove_file(const struct dentry *dentry)
{
	struct vnode *node = dentry->found.ref.node;
	struct hidden_name hidden;
	int err;

	if (!node)
		return remove_now(dentry);
	guard(&node->lock);
	if (!hidden_is_needed(node, dentry->found.attr.nlink))
		return remove_now(dentry);
	hidden = hidden_name_random();
	guard_new_name(node, dentry->dir.node, hidden.text);
	err = store_rename(dentry->dir.obj, dentry->name, dentry->dir.obj, hidden.text);
	/* Deleting must work on a full store too. */
	if (err)
		return remove_now(dentry);
	vnode_move(node, dentry->dir.node, hidden.text);
	return 0;
}

/* Its last close may have come while it was being hidden, and have found nothing to remove. */
static void unlink_if_hidden(const struct dentry *dentry)
{
	if (dentry->found.ref.node)
		hidden_unlink(dentry->found.ref.node, false);
}

int volume_remove(struct tree *tree, struct tree_name name, bool is_dir)
{
	autodentry struct dentry dentry = { 0 };
	int err = dentry_open(volume_of(tree), name, &dentry);

	if (err)
		return err;
	if (is_dir != S_ISDIR(dentry.found.attr.mode))
		return is_dir ? -ENOTDIR : -EISDIR;
	vredo_before_change(dentry.found.ref.node);
	guard_change(dentry.dir.node);
	guard_change(dentry.found.ref.node);
	err = is_dir ? remove_now(&dentry) : remove_file(&dentry);
	unlink_if_hidden(&dentry);
	return err;
}

static int move(const struct dentry *from, const struct dentry *to, unsigned int flags)
{
	return store_rename_with(from->dir.obj, from->name, to->dir.obj, to->name, flags);
}

static int replace_now(const struct dentry *from, const struct dentry *to)
{
	int err = move(from, to, 0);

	if (err == -ENOTEMPTY && S_ISDIR(to->found.attr.mode))
		err = clear_hidden_files(to) ?: move(from, to, 0);
	if (!err)
		note_removal(to);
	return err;
}

/* By a link, so that other clients never find the name missing. Under the old file's vnode.lock. */
static int replace_open(const struct dentry *from, const struct dentry *to)
{
	struct hidden_name hidden = hidden_name_random();
	int err;

	guard_new_name(to->found.ref.node, to->dir.node, hidden.text);
	if (names_link(to->found.ref.obj, &to->dir, hidden.text))
		return replace_now(from, to);
	err = move(from, to, 0);
	if (err) {
		store_remove(to->dir.obj, hidden.text, false);
		return err;
	}
	store_refresh_name(to->dir.obj, hidden.text);
	vnode_move(to->found.ref.node, to->dir.node, hidden.text);
	return 0;
}

/* In a store that would otherwise lose sight of the old file's other names. */
static int replace_linked(const struct dentry *from, const struct dentry *to)
{
	struct hidden_name aside = hidden_name_random();
	struct store_obj *dir = to->dir.obj;
	int err;

	guard_temporary_name(to->dir.node, aside.text);
	err = store_rename(dir, to->name, dir, aside.text);
	if (err)
		return err;
	err = move(from, to, 0);
	if (err) {
		store_rename(dir, aside.text, dir, to->name);
		return err;
	}
	store_remove(dir, aside.text, false);
	note_removal(to);
	return 0;
}

static int replace(const struct dentry *from, const struct dentry *to)
{
	const struct attr *old = &to->found.attr;
	struct vnode *node = to->found.ref.node;

	if (!S_ISDIR(old->mode) && !S_ISDIR(from->found.attr.mode) && old->nlink > 1 &&
	    !store_traits(to->dir.obj).replaces_links)
		return replace_linked(from, to);
	if (!node || !S_ISREG(old->mode))
		return replace_now(from, to);
	guard(&node->lock);
	return hidden_is_needed(node, old->nlink) ? replace_open(from, to) : replace_now(from, to);
}

/* Returns the id of a directory that has got another parent, or 0. */
static uint64_t note_move(const struct dentry *from, const struct dentry *to)
{
	struct vnode *node = from->found.ref.node;

	if (!node)
		return 0;
	vnode_move(node, to->dir.node, to->name);
	return S_ISDIR(node->mode) && from->dir.node != to->dir.node ? node->cell->id : 0;
}

static int rename_dentries(const struct dentry *from, const struct dentry *to, unsigned int flags,
			   uint64_t rehomed[2])
{
	struct vnode *old = to->found.ref.node;
	int err = vredo_before_naming(from->found.ref.node);

	if (!err && (flags & RENAME_EXCHANGE))
		err = vredo_before_naming(old);
	if (err)
		return err;
	vredo_before_change(old);
	guard_change(from->dir.node);
	guard_change(to->dir.node);
	guard_change(from->found.ref.node);
	guard_change(old);
	guard_new_name(from->found.ref.node, to->dir.node, to->name);
	guard_new_name(flags & RENAME_EXCHANGE ? old : NULL, from->dir.node, from->name);
	err = flags || !to->found.ref.obj ? move(from, to, flags) : replace(from, to);
	if (err)
		return err;
	rehomed[0] = note_move(from, to);
	if (flags & RENAME_EXCHANGE)
		rehomed[1] = note_move(to, from);
	if (from->dir.node != to->dir.node)
		store_refresh(from->dir.obj);
	unlink_if_hidden(to);
	return 0;
}

int volume_rename(struct tree *tree, struct tree_name from_name, struct tree_name to_name,
		  unsigned int flags, uint64_t rehomed[2])
{
	autodentry struct dentry from = { 0 }, to = { 0 };
	struct volume *volume = volume_of(tree);
	int err;

	rehomed[0] = rehomed[1] = 0;
	if (flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE))
		return -EINVAL;
	err = names_check_new(volume, to_name.name) ?: dentry_open(volume, from_name, &from);
	if (err)
		return err;
	err = dentry_open(volume, to_name, &to);
	/* Only the new name itself may be missing. */
	if (err && (err != -ENOENT || !to.dir.obj || to.found.ref.obj))
		return err;
	if (!err && (flags & RENAME_NOREPLACE))
		return -EEXIST;
	if (!err && to.found.attr.ino == from.found.attr.ino &&
	    to.found.attr.dev == from.found.attr.dev)
		return 0;
	/* The flag comes here only if there is no other client, so the check above is enough. */
	return rename_dentries(&from, &to, flags & ~RENAME_NOREPLACE, rehomed);
}
