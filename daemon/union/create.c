// SPDX-License-Identifier: Apache-2.0
/* Giving a name to a new object, or another one to a file. */
#include <errno.h>

#include "tree/inherit.h"
#include "union/commit.h"
#include "union/copy_up.h"
#include "union/recover/doubt.h"
#include "union/listing.h"
#include "union/sieve.h"

struct birth {
	struct node *dir;
	struct store_obj *dir_obj;
	struct attr attr;
	const char *target;
	char *acl; /* the directory's default one */
	ssize_t acl_size;
	struct stage stage;
	struct store_obj *obj;
};

static void birth_free(struct birth *birth)
{
	stage_drop(&birth->stage);
	store_put(birth->obj);
	store_put(birth->dir_obj);
	free(birth->acl);
}

/* Under tree_lock. */
static int inherit(struct birth *birth, const struct caller *caller)
{
	int err = node_open(birth->dir, &birth->dir_obj);

	if (err)
		return err;
	birth->acl_size = inherit_from(birth->dir_obj, caller->umask, &birth->attr, &birth->acl);
	return birth->acl_size < 0 ? (int)birth->acl_size : 0;
}

/* The store sets the mode from the ACL. Narrowing that mode then narrows the ACL as POSIX asks. */
static int apply_acl(struct birth *birth)
{
	struct store_obj *obj = birth->stage.obj;
	struct attr granted;
	int err;

	err = store_setxattr(obj, XATTR_ACCESS_ACL, birth->acl, birth->acl_size, 0) ?:
		      store_stat(obj, &granted);
	if (!err && S_ISDIR(birth->attr.mode))
		err = store_setxattr(obj, XATTR_DEFAULT_ACL, birth->acl, birth->acl_size, 0);
	if (!err)
		birth->attr.mode &= granted.mode | ~ACCESSPERMS;
	return err;
}

/* In the work area nothing is inherited, so this does it by hand. */
static int stage_birth(struct birth *birth)
{
	struct unionfs *fs = birth->dir->fs;
	int err = stage_create(&birth->stage, &fs->work, &fs->upper, &birth->attr, birth->target);

	if (err)
		return err;
	birth->obj = store_get(birth->stage.obj);
	if (S_ISREG(birth->attr.mode))
		err = stage_inherit_layout(&birth->stage, birth->dir_obj);
	else if (S_ISDIR(birth->attr.mode))
		err = layer_set_mark(&fs->upper, birth->obj, MARK_OPAQUE, "y");
	if (!err && birth->acl)
		err = apply_acl(birth);
	if (!err && (birth->acl || (S_ISDIR(birth->attr.mode) && (birth->attr.mode & S_ISGID))))
		err = store_change(birth->obj, &birth->attr, CHANGE_MODE) ?:
									    store_barrier(birth->obj);
	return err;
}

/* Under the exclusive tree_lock: move a staged object to a name that is missing. */
static int place(const struct slot *slot, struct stage *stage, mode_t type)
{
	autocommit struct commit commit = { .fs = slot->dir->fs };
	int err;

	commit_displace(&commit, slot);
	commit_move(&commit, place_in_work(stage->name), place_of(slot), stage->ino, type);
	err = commit_run(&commit);
	if (!err)
		stage_take(stage);
	return err;
}

/* Under tree_lock. It takes @node, which is not yet entered. */
static int enter(struct birth *birth, struct node *node, struct node_name **name,
		 struct union_entry *entry)
{
	autoput_node struct node *entered = NULL;
	uint64_t upper_ino;
	int err = store_stat(birth->obj, &entry->attr);

	if (err) {
		node_free(node);
		return err;
	}
	upper_ino = layer_ino(&node->fs->upper, &entry->attr);
	node->ino = slot_own_number(node->fs, upper_ino);
	node->parked = *name ? 0 : stage_take(&birth->stage);
	node->dead = !*name;
	if (S_ISDIR(node->type))
		sieve_start(node, NULL);
	/* A lookup that revalidates an old name takes no lock, and may have been here first. */
	entered = node_enter(node, upper_ino);
	if (*name)
		node_add_name(entered, birth->dir, take(name));
	recent_add(entered, birth->obj);
	entry->attr.rdev = birth->attr.rdev;
	node_adjust(entered, &entry->attr);
	node_hand_out(entered, entry);
	return 0;
}

static int open_missing(struct slot *slot, struct node *dir, const char *name)
{
	return slot_open(slot, dir, name) ?: slot->node ? -EEXIST : 0;
}

/* Under tree_lock, which is exclusive for a staged object. */
static int bear(struct birth *birth, const struct slot *slot, struct union_entry *entry)
{
	struct node *node = node_new(birth->dir->fs, 0, birth->attr.mode);
	autoname struct node_name *name = slot ? node_name_new(slot->dir->fs, slot->stored) : NULL;
	int err = node && (name || !slot) ? 0 : -ENOMEM;

	if (!err && slot) {
		slot_withdraw(slot);
		err = birth->stage.name ? place(slot, &birth->stage, birth->attr.mode) :
					  store_create(birth->dir_obj, slot->stored, &birth->attr,
						       birth->target, &birth->obj);
		/* Again, since the shared lock lets in a listing once the caller has been killed. */
		listing_note_change(slot->dir, slot->name);
	}
	if (err) {
		node_free(node);
		return err;
	}
	birth->dir->subdirs += S_ISDIR(birth->attr.mode);
	return enter(birth, node, &name, entry);
}

/* A name that is free in the upper layer takes one step. -EAGAIN: this one needs staging. */
static int create_directly(struct birth *birth, const struct caller *caller, const char *name,
			   struct union_entry *entry)
{
	autoslot struct slot slot = { 0 };
	int err;

	guard_read(&birth->dir->fs->tree_lock);
	err = name ? open_missing(&slot, birth->dir, name) : 0;
	err = err ?: inherit(birth, caller);
	if (err)
		return err;
	if (!name || slot.occupied || (S_ISCHR(birth->attr.mode) && !birth->attr.rdev))
		return -EAGAIN;
	return bear(birth, &slot, entry);
}

static int create_staged(struct birth *birth, const char *name, struct union_entry *entry)
{
	autoslot struct slot slot = { 0 };
	int err = stage_birth(birth);

	if (err)
		return err;
	guard_rw(&birth->dir->fs->tree_lock, name != NULL);
	if (!name)
		return bear(birth, NULL, entry);
	return open_missing(&slot, birth->dir, name) ?: bear(birth, &slot, entry);
}

int union_create(struct unionfs *fs, const struct caller *caller, uint64_t dir_id, const char *name,
		 const struct union_object *object, struct union_entry *entry)
{
	autoput_node struct node *dir = NULL;
	cleanup(birth_free) struct birth birth = {
		.attr = { .mode = object->mode,
			  .rdev = object->device,
			  .uid = caller->uid,
			  .gid = caller->gid },
		.target = object->target,
	};
	int err = node_get_writable(fs, dir_id, &dir);

	if (!err && name)
		err = copy_up(dir);
	if (err)
		return err;
	birth.dir = dir;
	err = create_directly(&birth, caller, name, entry);
	return err == -EAGAIN ? create_staged(&birth, name, entry) : err;
}

/* Under the exclusive tree_lock. */
static int add_link(struct node *node, const struct slot *slot)
{
	autoname struct node_name *name = node_name_new(slot->dir->fs, slot->stored);
	autoput struct store_obj *obj = NULL, *dir_obj = NULL;
	autostage struct stage stage = { 0 };
	struct unionfs *fs = node->fs;
	int err = name ? node_open(node, &obj) : -ENOMEM;

	if (err)
		return err;
	slot_withdraw(slot);
	doubt_reset(fs);
	doubt_add(node, slot->dir, slot->stored, 0);
	if (slot->occupied)
		err = stage_link(&stage, &fs->work, &fs->upper, obj) ?:
			      place(slot, &stage, node->type);
	else
		err = node_open(slot->dir, &dir_obj) ?: store_link(obj, dir_obj, slot->stored);
	if (err)
		return err;
	node_add_name(node, slot->dir, take(&name));
	node_set_dead(node, false);
	fs->moves += node->borrows;
	node_unpark(node);
	return 0;
}

int union_link(struct unionfs *fs, uint64_t id, uint64_t dir_id, const char *name,
	       struct union_entry *entry)
{
	autoput_node struct node *node = NULL, *dir = NULL;
	autoslot struct slot slot = { 0 };
	struct attr after;
	int err;

	err = node_get_writable(fs, id, &node) ?: node_get(fs, dir_id, &dir);
	err = err ?: copy_up(dir) ?: copy_up(node) ?: copy_up_anchor(node, NULL);
	if (err)
		return err;
	guard_write(&fs->tree_lock);
	err = open_missing(&slot, dir, name) ?: node_stat(node, &entry->attr);
	err = err ?: add_link(node, &slot);
	if (err)
		return err;
	/* The link is made, so it is too late to fail. */
	entry->attr.nlink++;
	if (!node_stat(node, &after))
		entry->attr = after;
	node_hand_out(node, entry);
	return 0;
}
