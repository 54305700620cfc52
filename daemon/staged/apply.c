// SPDX-License-Identifier: Apache-2.0
/*
 * A batch is applied in steps, and within a step the order does not matter:
 *
 * 1. Files that will keep only names which the log does not know get their contents, durably.
 * 2. Inodes that move go to the log's directory. So no order of renames has to be worked out.
 * 3. Old names are removed, from the bottom up.
 * 4. Directories are made or put back, from the top down.
 * 5. So is everything else, and gets its contents.
 * 6. Directories get their attributes, and old files their mtimes, which the steps above disturb.
 *
 * A crash, also of one rank of the MDS, may leave any part of that. Each step therefore looks at
 * what is there, and knows an old inode by its number.
 */
#include "staged/apply.h"

#include <limits.h>

struct plan {
	struct tasks unnamed, holds, removals, dirs, files, dir_updates, mtimes;
};

static void plan_free(struct plan *plan)
{
	tasks_free(&plan->unnamed);
	tasks_free(&plan->holds);
	tasks_free(&plan->removals);
	tasks_free(&plan->dirs);
	tasks_free(&plan->files);
	tasks_free(&plan->dir_updates);
	tasks_free(&plan->mtimes);
}

static bool is_moving(const struct delta *delta)
{
	return !delta->is_skipped && delta_leaves_origin(delta) && delta_next_gain(delta, NULL);
}

/* How many new directories have to be made before the one that gets it. */
static unsigned int count_new_parents(const struct delta *delta)
{
	const struct name_change *gain = delta_next_gain(delta, NULL);
	unsigned int count = 0;

	for (; gain && gain->dir->is_new && count < delta->batch->delta_count; count++)
		gain = delta_next_gain(gain->dir, NULL);
	return count;
}

static void plan_inode(struct plan *plan, struct delta *delta)
{
	const struct inode *inode = delta->inode;
	bool gains = delta_next_gain(delta, NULL);
	bool needs_update = delta->attr.nlink && apply_needs_update(delta);
	struct task task = { .delta = delta };

	/* Some other batch removes any name that it keeps. What never has to exist is never made. */
	delta->is_skipped = !S_ISDIR(inode->type) && inode->died_at &&
			    inode->died_at <= inode->store->cell->shipped;
	if (delta->is_skipped) {
		if (inode->data.is_streamed || (delta->batch->was_tried && gains))
			tasks_add(&plan->removals, task);
		return;
	}
	if (is_moving(delta))
		tasks_add(&plan->holds, task);
	if (S_ISREG(inode->type) && !delta->is_new && delta->attr.nlink &&
	    (gains || delta->attr.nlink != delta->old_attr.nlink))
		tasks_add(&plan->mtimes, task);
	if (!S_ISDIR(inode->type)) {
		if (gains)
			tasks_add(&plan->files, task);
		else if (needs_update)
			tasks_add(delta_leaves_origin(delta) ? &plan->unnamed : &plan->files, task);
		return;
	}
	if (needs_update)
		tasks_add(&plan->dir_updates, task);
	task.wave = count_new_parents(delta);
	if (gains)
		tasks_add(&plan->dirs, task);
}

static bool needs_removal(const struct name_change *change)
{
	const struct delta *old = change->old, *new = change->new;

	if (old == new)
		return false;
	/* An earlier attempt may have made it, when it was not yet known to be needless. */
	if (new && new->is_skipped && change->dir->batch->was_tried)
		return true;
	/* What moves has left by then. */
	return old && !(old->origin_change == change && is_moving(old));
}

static void plan_name(struct plan *plan, struct name_change *change)
{
	const struct delta *old = change->old;
	struct task task = { change->dir, .change = change };

	if (!needs_removal(change))
		return;
	if (old && S_ISDIR(old->inode->type))
		task.wave = UINT_MAX - old->depth;
	tasks_add(&plan->removals, task);
}

static void make_plan(struct staged *store, struct batch *batch, struct plan *plan)
{
	struct name_change *change;
	struct delta *delta;

	guard(&store->lock);
	STAILQ_FOREACH(delta, &batch->deltas, link)
		plan_inode(plan, delta);
	STAILQ_FOREACH(change, &batch->changes, link)
		plan_name(plan, change);
}

/* If its name has gone, then an earlier attempt got past this. */
static int update_unnamed(const struct task *task)
{
	int err = apply_update(task);

	return err == -ENOENT && task->delta->batch->was_tried ? 0 : err;
}

static int place_and_update(const struct task *task)
{
	int err = apply_placing(task);

	return err || !apply_needs_update(task->delta) ? err : apply_update(task);
}

static int sync_tree(struct staged *store, struct error *error)
{
	int err = store_sync_all(store->upper->root);

	return err ? error_errno(error, err, "cannot store applied changes in CephFS") : 0;
}

static int run_plan(struct staged *store, struct plan *plan, struct error *error)
{
	/* A file that keeps only names which the log does not know cannot be found afterwards. */
	int err = crew_run(store, &plan->unnamed, update_unnamed, error);

	if (!err && plan->unnamed.count)
		err = sync_tree(store, error);
	err = err ?: crew_run(store, &plan->holds, apply_hold, error);
	err = err ?: crew_run(store, &plan->removals, apply_removal, error);
	err = err ?: crew_run(store, &plan->dirs, apply_placing, error);
	err = err ?: crew_run(store, &plan->files, place_and_update, error);
	err = err ?: crew_run(store, &plan->dir_updates, apply_update, error);
	err = err ?: crew_run(store, &plan->mtimes, apply_mtime, error);
	return err ?: sync_tree(store, error);
}

int apply_batch(struct staged *store, struct batch *batch, struct error *error)
{
	cleanup(plan_free) struct plan plan = { 0 };
	int err;

	make_plan(store, batch, &plan);
	err = run_plan(store, &plan, error);
	batch->was_tried = true;
	return err;
}
