// SPDX-License-Identifier: Apache-2.0
/* Giving a name to a new object, or another one to a file. */
#include <errno.h>

#include "tree/inherit.h"
#include "union/commit.h"
#include "union/copy_up.h"
#include "union/dir_cache.h"
#include "union/name_filter.h"
#include "union/posted.h"
#include "union/recover/pending_names.h"

struct creation {
	struct node *dir;
	struct store_obj *dir_obj;
	struct attr attr;
	const char *target;
	char *acl; /* the directory's default one */
	ssize_t acl_size;
	struct stage stage;
	struct store_obj *obj;
	struct usage_creation usage;
};

static void creation_free(struct creation *creation)
{
	usage_end_new(&creation->usage);
	stage_drop(&creation->stage);
	store_put(creation->obj);
	store_put(creation->dir_obj);
	free(creation->acl);
}

/* Under tree_lock. */
static int inherit(struct creation *creation, const struct tree_caller *caller)
{
	int err = node_open(creation->dir, &creation->dir_obj);

	/* A directory that hands something down has no grant. */
	if (err || posted_is_applying())
		return err;
	creation->acl_size =
		inherit_from(creation->dir_obj, caller->umask, &creation->attr, &creation->acl);
	return creation->acl_size < 0 ? (int)creation->acl_size : 0;
}

/* The store sets the mode from the ACL. Narrowing that mode then narrows the ACL as POSIX asks. */
static int apply_acl(struct creation *creation)
{
	struct store_obj *obj = creation->stage.obj;
	struct attr granted;
	int err;

	err = store_setxattr(obj, XATTR_ACCESS_ACL, creation->acl, creation->acl_size, 0) ?:
		      store_stat(obj, &granted);
	if (!err && S_ISDIR(creation->attr.mode))
		err = store_setxattr(obj, XATTR_DEFAULT_ACL, creation->acl, creation->acl_size, 0);
	if (!err)
		creation->attr.mode &= granted.mode | ~ACCESSPERMS;
	return err;
}

/* In the work area nothing is inherited, so this does it by hand. */
static int stage_creation(struct creation *creation)
{
	bool is_setgid_dir = S_ISDIR(creation->attr.mode) && (creation->attr.mode & S_ISGID);
	struct unionfs *fs = creation->dir->fs;
	int err = stage_create(&creation->stage, &fs->work, &creation->attr, creation->target);

	if (err)
		return err;
	creation->obj = store_get(creation->stage.obj);
	if (S_ISREG(creation->attr.mode))
		err = stage_inherit_layout(&creation->stage, creation->dir_obj);
	else if (S_ISDIR(creation->attr.mode))
		err = layer_set_mark(&fs->upper, creation->obj, MARK_OPAQUE, "y");
	if (!err && creation->acl)
		err = apply_acl(creation);
	if (err || (!creation->acl && !is_setgid_dir))
		return err;
	return store_change(creation->obj, &creation->attr, CHANGE_MODE);
}

/* Under the exclusive tree_lock: move a staged object to a name that is missing. */
static int place(const struct dentry *dentry, struct stage *stage, mode_t type)
{
	autocommit struct commit commit = { .fs = dentry->dir->fs };

	commit_displace(&commit, dentry);
	commit_place(&commit, stage, place_of(dentry), type);
	return commit_run(&commit);
}

/* Under tree_lock. It takes @node, which is not yet entered. */
static int enter(struct creation *creation, struct node *node, struct node_name **name,
		 struct tree_entry *entry)
{
	autoput_node struct node *entered = NULL;
	uint64_t upper_ino;
	int err = store_stat(creation->obj, &entry->attr);

	if (err) {
		node_free(node);
		return err;
	}
	upper_ino = layer_ino(&node->fs->upper, &entry->attr);
	node->ino = lineage_own_number(node->fs, upper_ino, NULL);
	node->parked = *name ? 0 : stage_take(&creation->stage);
	node_set_life(node, *name ? LIFE_LIVE : LIFE_DEAD);
	node_set_data(node, DATA_OWN);
	if (S_ISDIR(node->type))
		name_filter_start(node, NULL);
	/* A lookup that revalidates an old name takes no lock, and may have been here first. */
	entered = node_enter(node, upper_ino);
	if (*name)
		node_add_name(entered, creation->dir, take(name));
	usage_charge_new(&creation->usage, entered);
	object_cache_add(entered, creation->obj);
	entry->attr.rdev = creation->attr.rdev;
	node_adjust(entered, &entry->attr);
	node_hand_out(entered, entry);
	return 0;
}

/* Under tree_lock, which is exclusive for a staged object. */
static int make_object(struct creation *creation, const struct dentry *dentry,
		       struct tree_entry *entry)
{
	struct node *node = node_new(creation->dir->fs, 0, creation->attr.mode);
	autoname struct node_name *name =
		dentry ? node_name_new(dentry->dir->fs, dentry->stored) : NULL;
	int err = node && (name || !dentry) ? 0 : -ENOMEM;

	if (!err)
		err = usage_claim_new(&creation->usage, dentry, creation->attr.mode,
				      creation->target, creation->acl_size);
	if (!err && dentry) {
		dentry_withdraw(dentry);
		if (creation->stage.name)
			err = place(dentry, &creation->stage, creation->attr.mode);
		else
			err = store_create(creation->dir_obj, dentry->stored, &creation->attr,
					   creation->target, &creation->obj);
		/* Again, since the shared lock lets in a listing if the caller is killed. */
		dir_cache_note_change(dentry->dir, dentry->name);
	}
	if (err) {
		node_free(node);
		return err;
	}
	creation->dir->subdirs += S_ISDIR(creation->attr.mode);
	return enter(creation, node, &name, entry);
}

/* A name that is free in the upper layer takes one step. -EAGAIN: this one needs staging. */
static int create_directly(struct creation *creation, const struct tree_caller *caller,
			   const char *name, struct tree_entry *entry)
{
	autodentry struct dentry dentry = { 0 };
	int err;

	/* A lookup that takes no lock of the kernel's would give a post's object another id. */
	guard_rw(&creation->dir->fs->tree_lock, posted_is_applying());
	err = name ? dentry_open_missing(&dentry, creation->dir, name) : 0;
	err = err ?: inherit(creation, caller);
	if (err)
		return err;
	if (!name || dentry.occupied || (S_ISCHR(creation->attr.mode) && !creation->attr.rdev))
		return -EAGAIN;
	return make_object(creation, &dentry, entry);
}

static int create_staged(struct creation *creation, const char *name, struct tree_entry *entry)
{
	autodentry struct dentry dentry = { 0 };
	int err = stage_creation(creation);

	if (err)
		return err;
	guard_rw(&creation->dir->fs->tree_lock, name != NULL);
	if (!name)
		return make_object(creation, NULL, entry);
	return dentry_open_missing(&dentry, creation->dir, name) ?:
		       make_object(creation, &dentry, entry);
}

int union_create(struct unionfs *fs, const struct tree_caller *caller, struct tree_name name,
		 const struct tree_object *object, struct tree_entry *entry)
{
	autoput_node struct node *dir = NULL;
	cleanup(creation_free) struct creation creation = {
		.attr = { .mode = object->mode,
			  .rdev = object->device,
			  .uid = caller->uid,
			  .gid = caller->gid },
		.target = object->target,
		.usage.fs = fs,
	};
	int err = node_get_writable(fs, name.dir, &dir);

	if (!err && name.name)
		err = copy_up(dir);
	if (err)
		return err;
	creation.dir = dir;
	usage_await_room(fs, object->mode);
	err = create_directly(&creation, caller, name.name, entry);
	return err == -EAGAIN ? create_staged(&creation, name.name, entry) : err;
}

/* Under the exclusive tree_lock. */
static int add_link(struct node *node, const struct dentry *dentry)
{
	autoname struct node_name *name = node_name_new(dentry->dir->fs, dentry->stored);
	autoput struct store_obj *obj = NULL, *dir_obj = NULL;
	autostage struct stage stage = { 0 };
	struct unionfs *fs = node->fs;
	int err = name ? node_open(node, &obj) : -ENOMEM;

	if (err)
		return err;
	dentry_withdraw(dentry);
	pending_names_reset(fs);
	pending_names_add(node, dentry->dir, dentry->stored, 0);
	if (dentry->occupied)
		err = stage_link(&stage, &fs->work, obj) ?: place(dentry, &stage, node->type);
	else
		err = node_open(dentry->dir, &dir_obj) ?: store_link(obj, dir_obj, dentry->stored);
	if (err)
		return err;
	node_add_name(node, dentry->dir, take(&name));
	node_set_dead(node, false);
	fs->moves += node_borrows(node);
	node_unpark(node);
	return 0;
}

int union_link(struct unionfs *fs, uint64_t id, struct tree_name name, struct tree_entry *entry)
{
	autoput_node struct node *node = NULL, *dir = NULL;
	autodentry struct dentry dentry = { 0 };
	autousage struct usage_change change = { 0 };
	struct attr after;
	int err;

	err = node_get_writable(fs, id, &node) ?: node_get(fs, name.dir, &dir);
	err = err ?: copy_up(dir) ?: copy_up(node) ?: copy_up_anchor(node, NULL);
	if (err)
		return err;
	usage_begin(&change, node);
	usage_await_room(fs, 0);
	guard_write(&fs->tree_lock);
	err = dentry_open_missing(&dentry, dir, name.name) ?: node_stat(node, &entry->attr);
	err = err ?: usage_claim_link(node) ?: add_link(node, &dentry);
	if (err)
		return err;
	change.is_exact = !node->indexed;
	/* The link is made, so it is too late to fail. */
	entry->attr.nlink++;
	if (!node_stat(node, &after))
		entry->attr = after;
	node_hand_out(node, entry);
	return 0;
}
