// SPDX-License-Identifier: Apache-2.0
/* A copy is prepared in the work area, and only then given its place. */
#include "union/copy_up.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "union/blocks/borrow.h"
#include "union/blocks/fill.h"
#include "union/blocks/partial.h"
#include "union/blocks/small.h"
#include "union/commit.h"
#include "union/index.h"
#include "union/name_filter.h"
#include "union/proof.h"
#include "union/recover/pending_names.h"

#define WHOLE UINT64_MAX

struct copy {
	struct node *node;
	struct node *dir; /* where it will be named, or NULL */
	bool with_data;
	uint64_t size;
	bool with_origin;
	bool unsized; /* out: a quota has refused it its length */
	bool no_room; /* out: the markers found no room beside the file's own xattrs */
	struct stage stage;
};

static void copy_drop(struct copy *copy)
{
	stage_drop(&copy->stage);
}

static int copy_xattrs(struct store_obj *from, struct store_obj *to)
{
	autofree char *names = NULL;
	ssize_t length = store_load_xattr_names(from, &names);

	for (ssize_t at = 0; at < length; at += (ssize_t)strlen(names + at) + 1) {
		char shown[XATTR_NAME_MAX + 1];
		autofree char *value = NULL;
		ssize_t size;
		int err;

		if (!marker_decode_xattr(names + at, shown))
			continue;
		size = store_load_xattr(from, names + at, &value);
		err = size < 0 ? (int)size : store_setxattr(to, names + at, value, size, 0);
		if (err)
			return err;
	}
	return length < 0 ? (int)length : 0;
}

static int inherit_layout(struct copy *copy)
{
	struct store_obj *root = copy->node->fs->upper.root;
	autoput struct store_obj *dir = NULL;

	if (!S_ISREG(copy->node->type) || !store_traits(root).is_cephfs)
		return 0;
	/* Its directory may have been deleted by now. */
	if (!copy->dir || node_reach(copy->dir, &dir))
		return stage_inherit_layout(&copy->stage, root);
	return stage_inherit_layout(&copy->stage, dir);
}

static int copy_content(struct copy *copy)
{
	autoclose_file struct store_file *file = NULL;
	int err;

	if (!copy->size)
		return 0;
	err = store_change(copy->stage.obj, &(struct attr){ .size = copy->size }, CHANGE_SIZE);
	/* CephFS charges for the length, and deleting a hard link takes such a copy. */
	copy->unsized = err == -EDQUOT && !copy->with_data;
	if (copy->unsized)
		return 0;
	if (err || !copy->with_data)
		return err;
	err = store_open(copy->stage.obj, true, &file) ?: fill_copy(copy->node, file, copy->size);
	/* After a crash, a copy that hides its origin must hold the data. */
	return err ?: store_order_writes(file, false);
}

static int set_marks(struct copy *copy)
{
	const struct image_entry *lower = copy->node->lower;
	struct unionfs *fs = copy->node->fs;
	autofree char *path = image_path(fs->image, lower);
	struct origin origin = { lower->attr.size, lower->attr.mtime, path };
	autofree char *text = path ? marker_format_origin(&origin) : NULL;
	struct store_obj *obj = copy->stage.obj;
	int err;

	err = text ? layer_set_mark(&fs->upper, obj, MARK_ORIGIN, text) : -ENOMEM;
	/* Without root, special files take no xattrs. Their origin would only give a number. */
	if (err == -EPERM && !S_ISREG(lower->attr.mode) && !lower->linked)
		return 0;
	if (!err && (!copy->with_data || lower->linked))
		err = proof_store(fs, obj, lower);
	if (!err && !copy->with_data)
		err = layer_set_mark(&fs->upper, obj, MARK_METACOPY, "");
	if (!err && copy->unsized)
		err = layer_set_mark(&fs->upper, obj, MARK_UNSIZED, "y");
	if (!err && lower->linked)
		err = layer_set_number(&fs->upper, obj, MARK_LINKS, lower->attr.nlink);
	copy->no_room = store_is_no_room(err) && !lower->linked && lower->xattr_filter;
	return err;
}

/* Contents come before xattrs, since a write removes capabilities, and times come last. */
static int prepare(struct copy *copy)
{
	struct unionfs *fs = copy->node->fs;
	struct attr attr = copy->node->lower->attr;
	autoput struct store_obj *source = NULL;
	autofree char *target = NULL;
	unsigned int what = CHANGE_TIMES;
	int err = usage_claim_copy(copy->node, copy->size, copy->with_data);

	if (err)
		return err;
	if (copy->node->lower->xattr_filter || S_ISLNK(attr.mode)) {
		err = image_open(fs->image, copy->node->lower, &source);
		if (err)
			return err;
	}
	if (S_ISLNK(attr.mode)) {
		target = malloc(PATH_MAX);
		err = target ? store_read_target(source, target) : -ENOMEM;
		if (err)
			return err;
	}
	/* A daemon without root needs the right to write, to set xattrs and to move a directory. */
	attr.mode |= S_IRUSR | S_IWUSR;
	err = stage_create(&copy->stage, &fs->work, &attr, target);
	err = err ?: inherit_layout(copy) ?: copy_content(copy);
	if (S_ISREG(attr.mode) && copy->size < attr.size)
		attr.mtime.tv_nsec = UTIME_NOW;
	if (!err && source)
		err = copy_xattrs(source, copy->stage.obj);
	if (!err && copy->with_origin)
		err = set_marks(copy);

	/* Making a directory, writing and setting an ACL may each change the mode's high bits. */
	if (!S_ISLNK(attr.mode) && (attr.mode != copy->node->lower->attr.mode || source ||
				    (attr.mode & (S_ISUID | S_ISGID | S_ISVTX))))
		what |= CHANGE_MODE;
	attr.mode = copy->node->lower->attr.mode;
	return err ?: store_change(copy->stage.obj, &attr, what);
}

static int place_by_name(struct copy *copy, struct node *dir)
{
	struct node *node = copy->node;
	struct image *image = node->fs->image;
	const char *shown = image_string(image, image_next_name(image, node->lower, NULL)->text);
	autocommit struct commit commit = { .fs = node->fs, .quiet = true };
	autoname struct node_name *name = NULL;
	char stored[NAME_MAX + 1];
	int err = marker_encode_name(shown, stored);

	if (err)
		return err;
	name = node_name_new(node->fs, stored);
	if (!name)
		return -ENOMEM;
	dentry_note_change(dir, shown);
	pending_names_reset(node->fs);
	pending_names_add(node, dir, stored, copy->stage.ino);
	commit_place(&commit, &copy->stage, (struct place){ dir, stored, 0 }, node->type);
	err = commit_run(&commit);
	if (!err)
		node_add_name(node, dir, take(&name));
	return err;
}

static int place(struct copy *copy, struct node *dir)
{
	struct node *node = copy->node;
	bool has_bytes = S_ISREG(node->type) && copy->with_data;
	int err = 0;

	guard_write(&node->fs->tree_lock);
	node_withdraw(node, has_bytes ? FUSEBPF_ATTR | FUSEBPF_DATA : FUSEBPF_ATTR);
	if (node_is_dead(node))
		node->parked = copy->stage.name;
	else if (node->lower->linked)
		err = index_add(node, &copy->stage);
	else
		err = place_by_name(copy, dir);
	if (err)
		return err;

	stage_take(&copy->stage);
	if (S_ISDIR(node->type))
		name_filter_start(node, NULL);
	node->subdirs = node->lower->subdirs;
	node->markers.has_origin = copy->with_origin;
	if (!copy->with_data)
		borrow_set_data(node, copy->unsized ? DATA_UNSIZED : DATA_METACOPY, NULL);
	node_attach_copy(node, copy->stage.ino, COPY_READY);
	object_cache_add(node, copy->stage.obj);
	/* Only now, since a reader that sees no borrowing opens the copy. */
	if (copy->with_data)
		borrow_end(node);
	return 0;
}

/* Under copy_lock. */
static int make_copy(struct node *node, struct node *dir, bool with_data, uint64_t limit)
{
	uint64_t size = S_ISREG(node->type) ? node->lower->attr.size : 0;
	autousage struct usage_change change = { 0 };
	cleanup(copy_drop) struct copy copy = {
		.node = node,
		.dir = dir,
		.with_data = with_data || !size || node->fs->whole_copies ||
			     !proof_is_possible(node->fs, node->lower),
		.size = MIN(size, limit),
		.with_origin = !S_ISDIR(node->type),
	};
	int err = S_ISDIR(node->type) ? image_fill(node->fs->image, node->lower) : 0;

	usage_begin(&change, node);
	err = err ?: prepare(&copy);
	if (copy.no_room) {
		/* Such a copy needs no marker, but has a new inode number at the next mount. */
		stage_drop(&copy.stage);
		copy.with_data = true;
		copy.with_origin = false;
		err = prepare(&copy);
	}
	err = err ?: place(&copy, dir);
	change.is_exact = !err && !node->lower->xattr_filter;
	return err;
}

/* Under the lock, since a dead node's directory may be gone and must not be made again. */
static int get_parent(struct node *node, struct node **dir)
{
	struct unionfs *fs = node->fs;

	guard_read(&fs->tree_lock);
	if (node_has_copy(node) || node_is_dead(node) || node->lower->linked)
		return 0;
	return node_get_as_is(fs, image_next_name(fs->image, node->lower, NULL)->dir, dir);
}

/* If it has no copy yet. @made says whether this call made one. */
static int copy_once(struct node *node, bool with_data, uint64_t limit, bool *made)
{
	autoput_node struct node *dir = NULL;
	int err = node_has_copy(node) ? 0 : get_parent(node, &dir);

	*made = false;
	if (!err && dir)
		err = copy_up_alone(dir);
	if (err || node_has_copy(node))
		return err;
	guard(&node->copy_lock);
	if (node_has_copy(node))
		return 0;
	err = make_copy(node, dir, with_data, limit);
	*made = !err;
	return err;
}

int copy_up_alone(struct node *node)
{
	bool made;

	return copy_once(node, false, WHOLE, &made);
}

int copy_up(struct node *node)
{
	int err = copy_up_alone(node);

	if (!err)
		index_link_known_names(node);
	return err;
}

/* For a change to the bytes of a file that is to have @size of them. */
static int copy_for_data(struct node *node, uint64_t size, bool *cut)
{
	bool whole =
		!node_has_copy(node) && !partial_suits(node->fs, MIN(size, node->lower->attr.size));
	bool made;
	int err = copy_once(node, whole, whole ? size : WHOLE, &made);

	*cut = made && whole && size < node->lower->attr.size;
	return err;
}

int copy_up_resized(struct node *node, uint64_t size, bool *cut)
{
	int err = copy_for_data(node, size, cut);

	if (!err && node_borrows(node))
		err = partial_resize(node, size, cut);
	if (!err)
		index_link_known_names(node);
	return err;
}

int copy_up_data(struct node *node, uint64_t offset)
{
	bool cut;
	int err = small_may_borrow(node, offset) ? copy_up_alone(node) :
						   copy_for_data(node, WHOLE, &cut);

	if (!err)
		index_link_known_names(node);
	return err;
}

/* Under copy_lock: tie the copy to what it stands for in the image, or else to nothing. */
static int store_anchor(struct node *node)
{
	struct unionfs *fs = node->fs;
	autoput struct store_obj *obj = NULL;
	autofree char *path = NULL;
	int err;

	guard_read(&fs->tree_lock);
	err = node_open(node, &obj);
	if (err)
		return err;
	if (!node->lower)
		return layer_set_mark(&fs->upper, obj, MARK_OPAQUE, "y");
	path = image_path(fs->image, node->lower);
	return path ? layer_set_mark(&fs->upper, obj, MARK_REDIRECT, path) : -ENOMEM;
}

int copy_up_anchor(struct node *node, const struct image_entry *covered)
{
	bool has_redirect;
	int err;

	guard(&node->copy_lock);
	if (node->markers.anchor >= ANCHOR_ABSOLUTE ||
	    (!S_ISDIR(node->type) && !node_borrows(node)))
		return 0;
	/* Elsewhere, a file that has lost its bytes might find those of another. */
	if (!node->lower && node_borrows(node))
		return node->markers.has_origin ? 0 : -EIO;
	has_redirect = node->markers.anchor == ANCHOR_RELATIVE;
	if (!node->lower && !covered && !has_redirect)
		return 0;

	err = store_anchor(node);
	if (!err)
		node_set_anchor(node, node->lower ? ANCHOR_ABSOLUTE : ANCHOR_OPAQUE);
	/* Beside an origin, only overlayfs has a use for the redirect. */
	if (store_is_no_room(err) && node->markers.has_origin && !has_redirect)
		return 0;
	return err;
}
