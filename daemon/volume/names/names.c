// SPDX-License-Identifier: Apache-2.0
/* Looking names up, and making them. */
#include "volume/names/names.h"

#include <string.h>

#include "store/ceph/cephfs.h"
#include "tree/inherit.h"
#include "volume/file/pages.h"
#include "volume/locks/lock.h"
#include "volume/names/create_once.h"
#include "volume/names/hidden.h"
#include "volume/publish.h"
#include "volume/recover/mtime.h"
#include "volume/recover/redo.h"

int names_find(const struct vref *dir, const char *name, struct found *found)
{
	struct volume *volume = dir->node->volume;
	int err = store_walk(dir->obj, name, &found->ref.obj);

	err = err ?: store_stat(found->ref.obj, &found->attr);
	if (err)
		return err;
	/* The directory of snapshots, if the cluster's configuration has given it another name. */
	if (volume_traits(volume).is_cephfs && found->attr.dev != volume->layer.dev)
		return -ENOENT;
	found->ref.node = vnode_find(volume, &found->attr);
	if (!found->ref.node)
		return 0;
	if (vmtime_restore(found->ref.node, found->ref.obj))
		err = store_stat(found->ref.obj, &found->attr);
	guard(&volume->lock);
	vnode_keep_object(found->ref.node, found->ref.obj);
	return err;
}

int names_check_new(const struct volume *volume, const char *name)
{
	if (strlen(name) > NAME_MAX)
		return -ENAMETOOLONG;
	return hidden_is_reserved(volume, name) ? -EPERM : 0;
}

int names_create(const struct vref *dir, const char *name, const struct attr *attr,
		 const char *target, struct store_obj **out)
{
	struct hidden_name temporary = hidden_name_random();
	int err;

	guard_temporary_name(dir->node, temporary.text);
	cephfs_use_temporary_name(&temporary);
	err = store_create(dir->obj, name, attr, target, out);
	cephfs_use_temporary_name(NULL);
	return err;
}

int names_link(struct store_obj *obj, const struct vref *dir, const char *name)
{
	struct hidden_name temporary = hidden_name_random();
	int err;

	guard_temporary_name(dir->node, temporary.text);
	cephfs_use_temporary_name(&temporary);
	err = store_link(obj, dir->obj, name);
	cephfs_use_temporary_name(NULL);
	return err;
}

/* Count a lookup, and finish @entry, which has the stored attributes of @obj. */
static int finish_entry(struct vnode *dir, const char *name, struct store_obj *obj, uint64_t moves,
			struct tree_entry *entry)
{
	autoput_vnode struct vnode *node = NULL;
	int err = vnode_enter(dir, name, obj, &entry->attr, moves, &node);

	if (err)
		return err;
	entry->id = node->cell->id;
	vnode_adjust(node, &entry->attr);
	pages_check(node, &entry->attr);
	vpublish_node(&(struct vref){ node, obj }, false);
	return 0;
}

int volume_lookup(struct tree *tree, struct tree_name name, struct tree_entry *entry)
{
	struct volume *volume = volume_of(tree);
	autofound struct found found = { 0 };
	autovref struct vref dir = { 0 };
	uint64_t moves = volume->moves;
	int err = names_check_new(volume, name.name);

	*entry = (struct tree_entry){ 0 };
	if (err)
		return err == -EPERM ? 0 : err;
	err = vref_get(volume, name.dir, &dir) ?: names_find(&dir, name.name, &found);
	if (!err && unfinished_dir_is_fresh(volume, &found.attr))
		err = unfinished_dir_find(&dir, name.name, &found);
	if (err < 0)
		return err == -ENOENT ? 0 : err;
	entry->attr = found.attr;
	return finish_entry(dir.node, name.name, found.ref.obj, moves, entry);
}

void volume_forget(struct tree *tree, uint64_t id, uint64_t lookups)
{
	autoput_vnode struct vnode *node = NULL;

	if (vnode_get(volume_of(tree), id, &node) || !vnode_forget(node, lookups))
		return;
	lock_drop_all(node, false);
	hidden_unlink(node, false);
	vpublish_forget(node);
}

static int create_in(const struct vref *dir, const char *name, const struct tree_caller *caller,
		     const struct tree_object *object, struct tree_entry *entry)
{
	struct attr attr = {
		.mode = object->mode, .rdev = object->device, .uid = caller->uid, .gid = caller->gid
	};
	uint64_t moves = dir->node->volume->moves;
	autoput struct store_obj *obj = NULL;
	autofree char *acl = NULL;
	int err;

	guard_change(dir->node);
	/* The store applies the ACL by itself. */
	err = (int)inherit_from(dir->obj, caller->umask, &attr, &acl);
	if (err < 0)
		return err;
	if (object->retry_note && dir->node->volume->section)
		err = create_once(dir, name, attr, object, &obj);
	else
		err = names_create(dir, name, &attr, object->target, &obj);
	err = err ?: store_stat(obj, &entry->attr);
	return err ?: finish_entry(dir->node, name, obj, moves, entry);
}

int volume_create(struct tree *tree, const struct tree_caller *caller, struct tree_name name,
		  const struct tree_object *object, struct tree_entry *entry)
{
	struct volume *volume = volume_of(tree);
	autovref struct vref dir = { 0 };
	struct hidden_name hidden;
	int err = name.name ? names_check_new(volume, name.name) : 0;

	err = err ?: vref_get(volume, name.dir, &dir);
	if (err)
		return err;
	if (name.name)
		return create_in(&dir, name.name, caller, object, entry);
	hidden = hidden_name_random();
	guard_temporary_name(dir.node, hidden.text);
	return create_in(&dir, hidden.text, caller, object, entry);
}

static int add_link(const struct vref *file, const struct vref *dir, const char *name)
{
	int err;

	guard_change(dir->node);
	guard_change(file->node);
	err = vredo_before_naming(file->node) ?: names_link(file->obj, dir, name);
	if (err)
		return err;
	hidden_unlink(file->node, true);
	vnode_move(file->node, dir->node, name);
	return 0;
}

int volume_link(struct tree *tree, uint64_t id, struct tree_name name, struct tree_entry *entry)
{
	autovref struct vref file = { 0 }, dir = { 0 };
	struct volume *volume = volume_of(tree);
	uint64_t moves = volume->moves;
	int err = names_check_new(volume, name.name);

	err = err ?: vref_get(volume, id, &file) ?: vref_get(volume, name.dir, &dir);
	err = err ?: add_link(&file, &dir, name.name) ?: store_stat(file.obj, &entry->attr);
	return err ?: finish_entry(dir.node, name.name, file.obj, moves, entry);
}
