// SPDX-License-Identifier: Apache-2.0
/* The steps that change names in CephFS. None renames over another name. */
#include "staged/apply.h"
#include "staged/numbering.h"
#include "staged/stored.h"

/* What is at @name in @dir. */
static int look_up(struct inode *dir, const char *name, struct store_obj **parent,
		   struct attr *attr)
{
	autoput struct store_obj *obj = NULL;
	int err = stored_find(dir, parent) ?: store_walk(*parent, name, &obj);

	return err ?: numbering_stat(dir->store, obj, attr);
}

int apply_hold(const struct task *task)
{
	autoput struct store_obj *obj = NULL, *dir = NULL;
	const struct delta *delta = task->delta;
	struct inode *inode = delta->inode;
	struct attr attr;
	int err = stored_pin(inode, &obj);

	if (err)
		return err;
	err = look_up(delta->origin_dir->inode, delta->origin_name, &dir, &attr);
	if (err || attr.ino != inode_number(inode))
		return err == -ENOENT ? 0 : err;
	err = store_rename(dir, delta->origin_name, inode->store->log.dir,
			   stored_held_name(inode).text);
	if (!err)
		store_refresh(dir);
	return err;
}

static int remove_name(const struct name_change *change)
{
	bool stays_free = !change->new || change->new->is_skipped;
	autoput struct store_obj *dir = NULL, *old = NULL;
	struct attr attr;
	int err = 0;

	/* A reader may have it open under a name that the log does not know. */
	if (change->old && !change->old->is_skipped && change->old->attr.nlink)
		err = stored_pin(change->old->inode, &old);
	if (err && err != -ENOENT)
		return err;
	err = look_up(change->dir->inode, change->entry->name, &dir, &attr);
	if (err || (!stays_free && attr.ino != inode_number(change->old->inode)))
		return err;
	return store_remove(dir, change->entry->name, S_ISDIR(attr.mode));
}

int apply_removal(const struct task *task)
{
	struct inode *inode = task->delta->inode;
	int err = task->change ?
			  remove_name(task->change) :
			  store_remove(inode->store->log.dir, stored_held_name(inode).text, false);

	return err == -ENOENT ? 0 : err;
}

static int add_link(struct store_obj *obj, struct store_obj *dir, const char *name)
{
	autoput struct store_obj *found = NULL;
	struct attr own, other;
	int err = store_link(obj, dir, name);

	if (err != -EEXIST)
		return err;
	err = store_walk(dir, name, &found) ?: store_stat(found, &other) ?: store_stat(obj, &own);
	if (err)
		return err;
	return own.ino == other.ino ? 0 : -EEXIST;
}

/* Give a name to an inode that CephFS has. */
static int give_name(struct inode *inode, struct store_obj *obj, const struct name_change *change,
		     bool may_be_held)
{
	struct store_obj *log_dir = inode->store->log.dir;
	autoput struct store_obj *dir = NULL;
	int err = stored_find(change->dir->inode, &dir);

	if (err)
		return err;
	if (may_be_held) {
		err = store_rename(log_dir, stored_held_name(inode).text, dir, change->entry->name);
		if (err != -ENOENT)
			return err;
	}
	return S_ISDIR(inode->type) ? 0 : add_link(obj, dir, change->entry->name);
}

static bool is_streamed(const struct inode *inode)
{
	guard(&inode->store->lock);
	return inode->data.is_streamed;
}

/* The shipper may have made it for bulk data, or an earlier attempt may have. */
static bool may_exist(const struct delta *delta)
{
	const struct inode *inode = delta->inode;

	guard(&inode->store->lock);
	return !delta->is_new || delta->batch->was_tried || inode->data.is_streamed ||
	       inode->stored;
}

int apply_placing(const struct task *task)
{
	const struct delta *delta = task->delta;
	struct name_change *first = delta_next_gain(delta, NULL);
	struct inode *inode = delta->inode;
	struct store_obj *area = inode->store->area->stored;
	autoput struct store_obj *obj = NULL;
	int err;

	if (!first)
		return 0;
	guard(&inode->write_lock);
	err = may_exist(delta) ? stored_pin(inode, &obj) : -ENOENT;
	if (err == -ENOENT && delta->is_new)
		err = stored_create(inode, &delta->attr, first->dir->inode, first->entry->name,
				    &obj);
	else if (!err)
		err = give_name(inode, obj, first, delta->is_new || delta_leaves_origin(delta));
	if (!err && delta->is_new && S_ISREG(inode->type) &&
	    (first->dir->inode == inode->store->area || is_streamed(inode)))
		err = stored_inherit_layout(inode, obj, area);
	for (struct name_change *gain = first; !err && (gain = delta_next_gain(delta, gain));)
		err = give_name(inode, obj, gain, false);
	return err;
}
