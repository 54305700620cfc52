// SPDX-License-Identifier: Apache-2.0
#include "union/fsck/log.h"

#include <stdio.h>
#include <string.h>

#include "base/deadline.h"
#include "layer/owner.h"
#include "union/fsck/damage.h"

struct drain {
	struct unionfs *fs;
	struct staged *store;
	uint64_t progress;
};

/* Renew the deadline while it makes progress. Returns whether to give it up. */
static bool watch_drain(void *context)
{
	struct drain *drain = context;
	uint64_t progress = staged_backlog(drain->store).progress;

	if (progress != drain->progress)
		deadline_renew(OWNER_STALL_MS);
	drain->progress = progress;
	return drain->fs->hooks.gives_way && drain->fs->hooks.gives_way(drain->fs->hooks.context);
}

static int apply_log(struct unionfs *fs, const struct staged_setup *setup, struct error *error)
{
	struct drain drain = { .fs = fs };
	int closed, err = staged_open(setup, &drain.store, error);

	if (err)
		return err;
	err = staged_drain(drain.store, watch_drain, &drain, error);
	closed = staged_close(drain.store);
	if (!err && closed)
		return error_errno(error, closed, "cannot close its log");
	return err ?: layer_read_format(&fs->claimed, error);
}

int repair_log(struct unionfs *fs, struct staged_setup setup, struct error *error)
{
	int err = apply_log(fs, &setup, error);

	if (err != -EBADMSG && err != -ENOENT)
		return err;
	fs->log_err = err;
	setup.cuts_damage = true;
	return apply_log(fs, &setup, error);
}

bool is_copy_with_log(const struct unionfs *fs)
{
	return fs->claimed.has_log && !fs->staged;
}

static int note_held(void *names, const char *name, struct store_obj *obj, const struct attr *attr)
{
	const char *number = name + strlen(STAGED_HELD_PREFIX);

	(void)obj;
	if (strncmp(name, STAGED_HELD_PREFIX, strlen(STAGED_HELD_PREFIX)) != 0 ||
	    number[strspn(number, "0123456789abcdef")])
		return 0;
	return store_names_add(names, name, 0, attr);
}

int count_held_files(struct unionfs *fs)
{
	cleanup(store_names_free) struct store_names names = { 0 };
	int err = store_list(fs->work.dir, note_held, &names);

	return err ? err : (int)names.count;
}

/* Returns how many @dir held. */
static int set_aside_held(struct repair *repair, struct store_obj *dir)
{
	cleanup(store_names_free) struct store_names names = { 0 };
	autoput struct store_obj *lost = NULL;
	int err = store_list(dir, note_held, &names);

	if (err || !names.count)
		return err;
	err = repair_open_lost(repair, &lost);
	for (size_t i = 0; !err && i < names.count; i++)
		err = store_rename(dir, names.items[i].text, lost, names.items[i].text);
	err = err ?: store_sync_dir(lost);
	return err ? err : (int)names.count;
}

/* Returns how many files it held. */
static int give_up_copied_log(struct repair *repair)
{
	struct unionfs *fs = repair->fs;
	autoput struct store_obj *log = NULL;
	int held = 0, err = store_walk(fs->work.dir, STAGED_LOG_DIR, &log);

	if (err && err != -ENOENT)
		return err;
	if (log)
		held = set_aside_held(repair, log);
	if (held < 0)
		return held;
	err = layer_set_number(&fs->upper, fs->upper.root, MARK_FORMAT, FORMAT_VERSION);
	return err ? err : held;
}

int repair_log_leftovers(struct repair *repair, char **remedy)
{
	struct unionfs *fs = repair->fs;
	int held = is_copy_with_log(fs) ? give_up_copied_log(repair) :
					  set_aside_held(repair, fs->work.dir);

	if (held < 0)
		return held;
	if (asprintf(remedy, "gave up the changes that could not be applied%s%s",
		     held ? ", and moved files without a name to /" : "",
		     held ? repair->lost : "") >= 0)
		return 0;
	*remedy = NULL;
	return -ENOMEM;
}
