// SPDX-License-Identifier: Apache-2.0
/*
 * RENAME_NOREPLACE on a shared volume. The MDS's rename has no flags, but its link and mkdir fail
 * if the name exists. So one of those takes the new name, and only then does the old name go.
 * Whenever the host dies, the object has at least one of the two.
 *
 * The retry note has the object's identity, whether it is a directory, and the rename's stage.
 */
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "base/log.h"
#include "store/locker.h"
#include "volume/names/create_once.h"
#include "volume/recover/redo.h"

enum stage {
	STAGE_NEW,
	STAGE_BEGUN, /* the new name was free, and may have been taken since */
	STAGE_CLAIMED, /* this rename has taken the new name */
	STAGE_MOVED, /* and the old name is gone */
	STAGE_RETRACTING, /* it could not take a file's old name, and is giving the new one up */
	STAGES
};

struct move {
	struct dentry from, to;
	struct tree_retry_note retry_note;
	uint64_t identity;
	bool is_dir;
	enum stage stage;
};

static void move_put(struct move *move)
{
	dentry_put(&move->from);
	dentry_put(&move->to);
}

static void enter_stage(struct move *move, enum stage stage)
{
	move->stage = stage;
	move->retry_note.set((move->identity * 2 + move->is_dir) * STAGES + stage);
}

static bool is_moving(const struct move *move, const struct found *found)
{
	return found->ref.obj && attr_identity(&found->attr) == move->identity;
}

/* A missing name is no error, and leaves no object. */
static int look(const struct vref *dir, const char *name, struct found *found)
{
	int err;

	found_clear(found);
	err = names_find(dir, name, found);
	if (err)
		found_clear(found);
	return err == -ENOENT ? 0 : err;
}

static int look_at_both(struct move *move)
{
	int err = look(&move->from.dir, move->from.name, &move->from.found);

	return err ?: look(&move->to.dir, move->to.name, &move->to.found);
}

static int begin(struct move *move)
{
	int err;

	if (!move->from.found.ref.obj || (move->stage && !is_moving(move, &move->from.found)))
		return -ENOENT;
	if (move->to.found.ref.obj)
		return -EEXIST;
	if (!store_can_rename(move->from.dir.obj, move->to.dir.obj))
		return -EXDEV;
	err = vredo_before_naming(move->from.found.ref.node);
	if (err)
		return err;
	move->identity = attr_identity(&move->from.found.attr);
	enter_stage(move, STAGE_BEGUN);
	return 0;
}

static int rename_with(const struct move *move, unsigned int flags)
{
	guard_new_name(move->from.found.ref.node, move->to.dir.node, move->to.name);
	return store_rename_with(move->from.dir.obj, move->from.name, move->to.dir.obj,
				 move->to.name, flags);
}

static int move_in_one_step(struct move *move)
{
	int err = look_at_both(move);

	if (err || move->stage == STAGE_MOVED)
		return err;
	if (move->stage && is_moving(move, &move->to.found) && !is_moving(move, &move->from.found))
		return 0;
	err = begin(move) ?: rename_with(move, RENAME_NOREPLACE);
	if (!err)
		enter_stage(move, STAGE_MOVED);
	return err;
}

/* The placeholder looks like the directory, since it stays if somebody puts a name into it. */
static int claim_for_dir(struct move *move)
{
	autoput struct store_obj *placeholder = NULL;
	const struct dentry *to = &move->to;
	int err = begin(move);

	if (!err)
		err = unfinished_dir_create(&to->dir, to->name, move->from.found.attr,
					    &placeholder);
	if (!err)
		enter_stage(move, STAGE_CLAIMED);
	return err;
}

static void drop_placeholder(struct move *move)
{
	struct dentry *to = &move->to;

	if (look(&to->dir, to->name, &to->found) || !(to->found.attr.mode & S_ISUID))
		return;
	if (store_remove(to->dir.obj, to->name, true) == -ENOTEMPTY)
		unfinished_dir_finish(to->found.ref.obj);
}

/* A directory can replace nothing but an empty one, and the placeholder keeps others from that. */
static int move_dir(struct move *move)
{
	bool has_placeholder = false;
	int err;

	if (move->stage == STAGE_CLAIMED && is_moving(move, &move->to.found))
		return 0;
	if (move->stage)
		has_placeholder =
			unfinished_dir_find(&move->to.dir, move->to.name, &move->to.found) == 1;
	/* Only the rename takes the placeholder away, so the directory has moved on from there. */
	if (move->stage == STAGE_CLAIMED && !has_placeholder && !is_moving(move, &move->from.found))
		return 0;
	if (has_placeholder)
		enter_stage(move, STAGE_CLAIMED);
	err = has_placeholder ? 0 : claim_for_dir(move);
	if (err)
		return err;
	err = rename_with(move, 0);
	if (!err)
		return 0;
	enter_stage(move, STAGE_BEGUN);
	drop_placeholder(move);
	return err == -ENOTEMPTY || err == -ENOTDIR ? -EEXIST : err;
}

/* The hidden name for set_aside(). A successor gets the same one, and no other rename does. */
static struct hidden_name aside_of(const struct move *move, const struct dentry *dentry)
{
	uint64_t seed = dentry->dir.node->volume->root->cell->published_id ^ move->identity;

	return hidden_name_of(XXH3_64bits_withSeed(dentry->name, strlen(dentry->name), seed));
}

/* Another client's object had come to the name. It must be kept, even if that is taken again. */
static int put_back(const struct dentry *dentry, const char *aside, const struct found *found)
{
	struct store_obj *dir = dentry->dir.obj;
	char spare[sizeof(struct hidden_name) + sizeof(".saved")];
	int err;

	if (S_ISDIR(found->attr.mode)) {
		err = store_rename(dir, aside, dir, dentry->name);
	} else {
		err = names_link(found->ref.obj, &dentry->dir, dentry->name);
		err = err ?: store_remove(dir, aside, false);
	}
	if (!err)
		return 0;
	snprintf(spare, sizeof(spare), "%s.saved", aside);
	log_error("%s in a volume was replaced twice during a rename, and one is now called %s",
		  dentry->name, spare);
	return store_rename(dir, aside, dir, spare);
}

/*
 * An unlink would remove whatever has the name by then, so a rename sets that aside to be looked
 * at. Returns 0 if the moving object is now at @aside, and -ENOENT if it was no longer at the name.
 */
static int set_aside(const struct move *move, struct dentry *dentry, const char *aside)
{
	autofound struct found found = { 0 };
	int err = 0;

	if (is_moving(move, &dentry->found))
		err = store_rename(dentry->dir.obj, dentry->name, dentry->dir.obj, aside);
	err = err ?: names_find(&dentry->dir, aside, &found);
	if (err || is_moving(move, &found))
		return err;
	return put_back(dentry, aside, &found) ?: -ENOENT;
}

static bool has_only_new_name(const struct move *move)
{
	return is_moving(move, &move->to.found) && move->to.found.attr.nlink == 1;
}

static void drop_new_name(struct move *move)
{
	struct hidden_name aside = aside_of(move, &move->to);

	enter_stage(move, STAGE_RETRACTING);
	if (!set_aside(move, &move->to, aside.text))
		store_remove(move->to.dir.obj, aside.text, false);
	enter_stage(move, STAGE_BEGUN);
}

/* Give the new name up for the reason @cause, unless it is the file's last. */
static int retract(struct move *move, int cause)
{
	struct dentry *to = &move->to;
	int err = look(&to->dir, to->name, &to->found);

	if (err)
		return err;
	/* It is as if the rename had come first, and then another client's change. */
	if (!is_moving(move, &to->found) || has_only_new_name(move))
		return cause == -ENOENT ? 0 : cause;
	drop_new_name(move);
	return cause;
}

static int claim_for_file(struct move *move)
{
	const struct dentry *to = &move->to;
	int err = 0;

	/* The mutex keeps live daemons out, so an existing link is the predecessor's. */
	if (!move->stage || !is_moving(move, &move->from.found) ||
	    !is_moving(move, &move->to.found))
		err = begin(move) ?: names_link(move->from.found.ref.obj, &to->dir, to->name);
	if (!err)
		enter_stage(move, STAGE_CLAIMED);
	return err;
}

static int move_file(struct move *move)
{
	int err = 0;

	/* A successor finishes that, and then tries again to learn what stood in the way. */
	if (move->stage == STAGE_RETRACTING) {
		if (has_only_new_name(move))
			return 0;
		drop_new_name(move);
		err = look_at_both(move);
	}
	if (!err && move->stage != STAGE_CLAIMED)
		err = claim_for_file(move);
	if (err)
		return err;
	guard_new_name(move->from.found.ref.node, move->to.dir.node, move->to.name);
	err = set_aside(move, &move->from, aside_of(move, &move->from).text);
	return err ? retract(move, err) : 0;
}

static int move_in_stages(struct move *move)
{
	const struct dentry *from = &move->from;
	autounlock struct store_mutex *mutex = NULL;
	int err = store_mutex_lock(from->dir.obj, XXH3_64bits(from->name, strlen(from->name)),
				   &mutex);

	err = err ?: look_at_both(move);
	if (err)
		return err;
	if (!move->stage)
		move->is_dir = S_ISDIR(from->found.attr.mode);
	if (move->stage != STAGE_MOVED)
		err = move->is_dir ? move_dir(move) : move_file(move);
	if (err)
		return err;
	enter_stage(move, STAGE_MOVED);
	if (!move->is_dir)
		store_remove(from->dir.obj, aside_of(move, from).text, false);
	if (from->dir.node != move->to.dir.node)
		store_refresh(from->dir.obj);
	return 0;
}

int volume_rename_noreplace(struct tree *tree, struct tree_name from, struct tree_name to,
			    struct tree_retry_note retry_note)
{
	cleanup(move_put) struct move move = { .from.name = from.name,
					       .to.name = to.name,
					       .retry_note = retry_note,
					       .identity = retry_note.value / STAGES / 2,
					       .is_dir = retry_note.value / STAGES % 2,
					       .stage = retry_note.value % STAGES };
	struct volume *volume = volume_of(tree);
	const struct found *moved;
	int err = names_check_new(volume, to.name);

	err = err ?: vref_get(volume, from.dir, &move.from.dir);
	err = err ?: vref_get(volume, to.dir, &move.to.dir);
	if (err)
		return err;
	err = volume_traits(volume).has_rename_flags ? move_in_one_step(&move) :
						       move_in_stages(&move);
	if (err)
		return err;
	moved = is_moving(&move, &move.from.found) ? &move.from.found : &move.to.found;
	if (is_moving(&move, moved) && moved->ref.node)
		vnode_move(moved->ref.node, move.to.dir.node, to.name);
	return 0;
}
