// SPDX-License-Identifier: Apache-2.0
/*
 * A commit of several steps first records how to undo them, and has happened once that record is
 * gone. No step destroys anything, and undoing takes no space, so a failure and a crash are met
 * in the same way. This relies on the store to keep changes of names and xattrs in order.
 */
#include "union/commit.h"

#include <errno.h>
#include <string.h>

#include "base/log.h"
#include "base/path.h"

/* Holds a record that does not fit in an xattr. */
#define INTENT_FILE "intent"
#define INTENT_MAX_SIZE (16 << 20)
#define UNDO_ATTEMPTS 3

static char *path_of(struct place place)
{
	autofree char *path = NULL;

	if (!place.stored)
		return path_join(INTENT_WORK, work_text(place.name).text);
	if (!place.dir)
		return path_join(INTENT_UPPER, place.stored);
	path = node_path(place.dir, place.stored);
	return path ? path_join(INTENT_UPPER, path) : NULL;
}

static int open_path(struct unionfs *fs, const char *path, struct store_obj **out)
{
	return store_walk(*path == *INTENT_UPPER ? fs->upper.root : fs->work.dir,
			  path + 1 + !!path[1], out);
}

static const char *last_name(const char *path)
{
	return strrchr(path, '/') + 1;
}

static int open_parent(struct unionfs *fs, const char *path, struct store_obj **out)
{
	autofree char *parent = strndup(path, last_name(path) - 1 - path);

	return parent ? open_path(fs, parent, out) : -ENOMEM;
}

static int open_dir_of(struct unionfs *fs, struct place place, const char *path,
		       struct store_obj **out)
{
	if (!path)
		return -ENOMEM;
	return place.dir ? node_open(place.dir, out) : open_parent(fs, path, out);
}

/* It takes the step's paths, and returns the place for its directories. */
static struct step_dirs *add_step(struct commit *commit, struct step step)
{
	commit->intent.steps[commit->intent.count] = step;
	if (!step.path)
		commit->err = -ENOMEM;
	return &commit->dirs[commit->intent.count++];
}

void commit_move(struct commit *commit, struct place from, struct place to, uint64_t ino,
		 mode_t type)
{
	const struct step step = { STEP_MOVE, (int64_t)ino, 0, path_of(from), path_of(to) };
	struct step_dirs *dirs = add_step(commit, step);

	commit->err = commit->err ?: open_dir_of(commit->fs, from, step.path, &dirs->from);
	commit->err = commit->err ?: open_dir_of(commit->fs, to, step.to, &dirs->to);
	commit->needs_record |= S_ISDIR(type);
	commit->moves++;
}

void commit_place(struct commit *commit, struct stage *stage, struct place to, mode_t type)
{
	commit_move(commit, place_in_work(stage->name), to, stage->ino, type);
	commit->placed = stage;
}

void commit_displace(struct commit *commit, const struct dentry *dentry)
{
	if (!dentry->occupied)
		return;
	commit->displaced = work_new_name(&commit->fs->work);
	/* The daemon cannot know what is open, so an object stays until the kernel forgets it. */
	commit->keeps_displaced =
		dentry->node && !node_has_other_path(dentry->node, dentry->dir, dentry->stored);
	if (dentry->node && !commit->keeps_displaced && !commit->err)
		commit->err = node_visit_other_path(dentry->node, dentry->dir, dentry->stored);
	commit_move(commit, place_of(dentry), place_in_work(commit->displaced), dentry->upper_ino,
		    dentry->node ? dentry->node->type : S_IFCHR);
}

void commit_drop_lower_link(struct commit *commit, const struct node *node)
{
	char *path = path_join(INTENT_UPPER "/" PATH_INDEX, node->indexed);

	add_step(commit, (struct step){ STEP_LINKS, node->lower_links, .path = path });
	commit->sets_links = true;
	commit->links = node->lower_links - !!node->lower_links;
}

void commit_free(struct commit *commit)
{
	for (size_t i = 0; i < commit->intent.count; i++) {
		free((char *)commit->intent.steps[i].path);
		free((char *)commit->intent.steps[i].to);
		store_put(commit->dirs[i].from);
		store_put(commit->dirs[i].to);
	}
}

static int move(struct unionfs *fs, const char *from, const char *to)
{
	autoput struct store_obj *from_dir = NULL, *to_dir = NULL;
	int err = open_parent(fs, from, &from_dir) ?: open_parent(fs, to, &to_dir);

	return err ?: store_rename(from_dir, last_name(from), to_dir, last_name(to));
}

static int set_links(struct unionfs *fs, const char *path, uint32_t links)
{
	autoput struct store_obj *obj = NULL;
	automarks struct marks marks = { 0 };
	struct attr attr;
	int err;

	err = open_path(fs, path, &obj) ?: store_stat(obj, &attr);
	err = err ?: layer_inspect(&fs->upper, obj, &attr, &marks);
	if (err || marks.lower_links == links)
		return err;
	return layer_set_number(&fs->upper, obj, MARK_LINKS, links);
}

static int set_mtime(struct store_obj *dir, const struct step *step)
{
	const struct attr attr = { .mtime = { step->number, step->nanoseconds } };

	return store_change(dir, &attr, CHANGE_MTIME);
}

static int undo_mtime(struct unionfs *fs, const struct step *step)
{
	autoput struct store_obj *dir = NULL;

	return open_path(fs, step->path, &dir) ?: set_mtime(dir, step);
}

/* The step may not have run, or have been undone already. */
static int undo_move(struct unionfs *fs, const struct step *step)
{
	autoput struct store_obj *obj = NULL, *in_the_way = NULL;
	struct attr attr;
	int err = open_path(fs, step->to, &obj) ?: store_stat(obj, &attr);

	if (err)
		return err == -ENOENT ? 0 : err;
	if (layer_ino(&fs->upper, &attr) != (uint64_t)step->number)
		return 0;
	err = open_path(fs, step->path, &in_the_way);
	return err == -ENOENT ? move(fs, step->to, step->path) : err;
}

static int clear_record(struct unionfs *fs, bool in_file)
{
	int err = in_file ? store_remove(fs->work.dir, INTENT_FILE, false) :
			    layer_clear_mark(&fs->upper, fs->work.dir, MARK_INTENT);

	return err == -ENOENT ? 0 : err;
}

static int undo(struct unionfs *fs, const struct intent *intent)
{
	int err = 0;

	for (size_t i = intent->count; !err && i--;) {
		const struct step *step = &intent->steps[i];

		if (step->kind == STEP_MOVE)
			err = undo_move(fs, step);
		else if (step->kind == STEP_LINKS)
			err = set_links(fs, step->path, step->number);
	}
	for (size_t i = 0; !err && i < intent->count; i++)
		if (intent->steps[i].kind == STEP_MTIME)
			err = undo_mtime(fs, &intent->steps[i]);
	return err ?: clear_record(fs, false) ?: clear_record(fs, true);
}

static int write_record_file(struct unionfs *fs, const char *text, size_t length)
{
	struct attr attr = work_own_attr(S_IFREG | S_IRUSR | S_IWUSR);
	autoclose_file struct store_file *file = NULL;
	autoput struct store_obj *obj = NULL;
	int err;

	err = store_create(fs->work.dir, INTENT_FILE, &attr, NULL, &obj) ?:
		      store_open(obj, true, &file);
	return err ?: store_write_all(file, text, length, 0) ?: store_order_writes(file, false);
}

static int write_record(struct unionfs *fs, const struct intent *intent, bool *in_file)
{
	autofree char *text = NULL;
	ssize_t length = intent_format(intent, &text);
	int err;

	if (length < 0)
		return (int)length;
	if (length > INTENT_MAX_SIZE)
		return -ENAMETOOLONG;
	err = store_setxattr(fs->work.dir, layer_mark_name(&fs->upper, MARK_INTENT).text, text,
			     length, 0);
	*in_file = err == -ENOSPC || err == -E2BIG || err == -ERANGE;
	return *in_file ? write_record_file(fs, text, length) : err;
}

/* Remember the time of @dir, which holds @path. */
static void add_mtime(struct commit *commit, const char *path, struct store_obj *dir)
{
	autofree char *parent = strndup(path, last_name(path) - 1 - path);
	struct step step = { .kind = STEP_MTIME };
	struct attr attr;

	if (commit->err || *path != *INTENT_UPPER)
		return;
	for (size_t i = 0; parent && i < commit->intent.count; i++)
		if (commit->intent.steps[i].kind == STEP_MTIME &&
		    !strcmp(commit->intent.steps[i].path, parent))
			return;
	commit->err = store_stat(dir, &attr);
	if (commit->err)
		return;
	step.number = attr.mtime.tv_sec;
	step.nanoseconds = attr.mtime.tv_nsec;
	step.path = take(&parent);
	add_step(commit, step)->from = store_get(dir);
}

static int run_step(struct commit *commit, size_t index)
{
	const struct step *step = &commit->intent.steps[index];
	const struct step_dirs *dirs = &commit->dirs[index];

	if (step->kind == STEP_MOVE)
		return store_rename(dirs->from, last_name(step->path), dirs->to,
				    last_name(step->to));
	if (step->kind == STEP_LINKS)
		return set_links(commit->fs, step->path, commit->links);
	return commit->quiet ? set_mtime(dirs->from, step) : 0;
}

static void give_up(struct commit *commit)
{
	int err = -EIO;

	for (int attempt = 0; err && attempt < UNDO_ATTEMPTS; attempt++)
		err = undo(commit->fs, &commit->intent);
	if (!err)
		return;
	log_error(
		"cannot undo a failed change (%s); the upper layer is closed until it is mounted again",
		strerror(-err));
	commit->fs->stuck = true;
}

static int run_recorded(struct commit *commit)
{
	struct intent *intent = &commit->intent;
	struct unionfs *fs = commit->fs;
	bool in_file = false;
	int err;

	for (size_t i = 0; i < commit->moves; i++) {
		add_mtime(commit, intent->steps[i].path, commit->dirs[i].from);
		add_mtime(commit, intent->steps[i].to, commit->dirs[i].to);
	}
	if (commit->err)
		return commit->err;
	intent->upper_ino = fs->upper.ino;
	err = write_record(fs, intent, &in_file);
	for (size_t i = 0; !err && i < intent->count; i++)
		err = run_step(commit, i);
	err = err ?: clear_record(fs, in_file);
	fs->commits++;
	if (err)
		give_up(commit);
	else if (commit->displaced && !commit->keeps_displaced &&
		 !work_remove(&fs->work, commit->displaced))
		commit->displaced = 0;
	return err;
}

static int run_removal(struct commit *commit)
{
	commit->displaced = 0;
	return store_remove(commit->dirs[0].from, last_name(commit->intent.steps[0].path), false);
}

/* One rename replaces a file. If that must stay, it first gets a link in the work area. */
static int run_replacement(struct commit *commit)
{
	const struct step *steps = commit->intent.steps;
	struct unionfs *fs = commit->fs;
	autostage struct stage aside = { 0 };
	autoput struct store_obj *obj = NULL;
	int err;

	if (commit->keeps_displaced &&
	    (store_walk(commit->dirs[0].from, last_name(steps[0].path), &obj) ||
	     stage_link(&aside, &fs->work, obj))) {
		stage_drop(&aside);
		return run_recorded(commit);
	}
	err = run_step(commit, 1);
	if (!err)
		commit->displaced = stage_take(&aside);
	return err;
}

static int run(struct commit *commit)
{
	bool plain = !commit->quiet && !commit->sets_links;

	if (commit->fs->stuck)
		return -EIO;
	if (plain && commit->moves == 1 && commit->displaced && !commit->keeps_displaced)
		return run_removal(commit);
	if (plain && commit->moves == 1)
		return run_step(commit, 0);
	if (plain && commit->moves == 2 && commit->displaced && !commit->needs_record)
		return run_replacement(commit);
	return run_recorded(commit);
}

int commit_run(struct commit *commit)
{
	int err = commit->err ?: run(commit);

	if (!err && commit->placed)
		stage_take(commit->placed);
	return err;
}

static ssize_t read_record(struct unionfs *fs, char **text)
{
	ssize_t length = layer_get_mark(&fs->upper, fs->work.dir, MARK_INTENT, text);
	autoclose_file struct store_file *file = NULL;
	autoput struct store_obj *obj = NULL;
	struct attr attr;
	int err;

	if (length != -ENODATA)
		return length;
	err = store_walk(fs->work.dir, INTENT_FILE, &obj) ?: store_stat(obj, &attr);
	if (!err && (!S_ISREG(attr.mode) || attr.size > INTENT_MAX_SIZE))
		return -EBADMSG;
	err = err ?: store_open(obj, false, &file);
	if (err)
		return err;
	*text = malloc(attr.size + 1);
	return *text ? store_read(file, *text, attr.size, 0) : -ENOMEM;
}

/* As commit_find_record(). The steps point into @text, which the caller frees. */
static int load_record(struct unionfs *fs, struct intent *intent, char **text)
{
	ssize_t length = read_record(fs, text);
	int err;

	if (length < 0)
		return length == -ENOENT ? 0 : (int)length;
	err = intent_parse(*text, length, intent);
	/* No step runs before the record is whole. */
	if (err)
		return err == -ENODATA ? 0 : -EBADMSG;
	return intent->upper_ino == fs->upper.ino ? 1 : -EEXIST;
}

int commit_find_record(struct unionfs *fs)
{
	autofree char *text = NULL;
	struct intent intent;

	return load_record(fs, &intent, &text);
}

int commit_recover(struct unionfs *fs, struct error *error)
{
	autofree char *text = NULL;
	struct intent intent;
	int err = load_record(fs, &intent, &text);

	if (err == -EEXIST)
		return error_set(error, err,
				 "it holds an unfinished change of another upper layer");
	if (err == -EBADMSG)
		return error_set(
			error, err,
			"its record of an unfinished change is damaged; see tenantctl check");
	if (err < 0)
		return error_errno(error, err, "cannot read its record of an unfinished change");
	if (!err)
		return 0;
	err = undo(fs, &intent);
	if (err)
		return error_errno(error, err, "cannot undo an unfinished change");
	log_info("undid a change that a crash had interrupted");
	return 0;
}

int commit_abandon(struct unionfs *fs, struct store_obj *dir)
{
	/* The record goes last, since without it the next mount would clear the work area. */
	int err = work_move_out(&fs->work, dir, INTENT_FILE) ?: store_sync_dir(dir);

	err = err ?: store_remove_tree(fs->work.dir, INTENT_FILE);
	return err && err != -ENOENT ? err : clear_record(fs, false);
}

int commit_sync(struct unionfs *fs)
{
	uint64_t commits = fs->commits;
	int err;

	if (commits == fs->synced_commits || store_traits(fs->work.dir).keeps_order)
		return 0;
	err = store_sync_dir(fs->work.dir);
	if (!err)
		fs->synced_commits = commits;
	return err;
}
