// SPDX-License-Identifier: Apache-2.0
/*
 * Checking an upper layer. A repair may uncover more damage, as in a directory that could not be
 * entered, so each round of repairs is followed by a scan. What the last one finds is what remains.
 */
#include <errno.h>
#include <string.h>

#include "union/commit.h"
#include "union/fsck/damage.h"
#include "union/fsck/log.h"
#include "union/index.h"

#define MAX_ROUNDS 64

static int report(struct union_check *check, const struct damage *damage, const char *remedy)
{
	const struct union_damage told = { damage->kind, damage->path, damage->err, remedy };

	return check->found(check, &told);
}

static int repair_record(struct repair *repair, enum damage_kind *kind, char **remedy)
{
	struct error ignored;
	int err = *kind == DAMAGE_UNFINISHED ? commit_recover(repair->fs, &ignored) : -EBADMSG;

	if (!err) {
		*remedy = strdup("undone");
		return *remedy ? 0 : -ENOMEM;
	}
	/* The record may also name what is no longer there. */
	if (err != -EBADMSG && err != -ENOENT && err != -ENOTDIR && err != -ELOOP)
		return err;
	*kind = DAMAGE_RECORD;
	return repair_work_area(repair, remedy);
}

static int check_record(struct repair *repair, struct union_check *check, bool repairs)
{
	int state = repair->fs->work.dir ? commit_find_record(repair->fs) : 0;
	struct damage damage = { .kind = state > 0 ? DAMAGE_UNFINISHED : DAMAGE_RECORD };
	autofree char *remedy = NULL;

	if (!state || (state < 0 && state != -EBADMSG))
		return state;
	if (repairs)
		check->repair_err = repair_record(repair, &damage.kind, &remedy);
	return report(check, &damage, remedy);
}

/* For a repair. It comes first, since the area holds the log's files. */
static int check_log(struct repair *repair, struct union_check *check)
{
	struct unionfs *fs = repair->fs;
	struct damage damage = { .kind = DAMAGE_LOST_LOG };
	autofree char *remedy = NULL;

	if (!fs->log_err && !is_copy_with_log(fs)) {
		/* An earlier repair may have given the log up, and then stopped. */
		int held = count_held_files(fs);

		if (held <= 0)
			return held;
	}
	if (fs->log_err == -EBADMSG)
		damage.kind = DAMAGE_LOG;
	check->repair_err = repair_log_leftovers(repair, &remedy);
	return report(check, &damage, remedy);
}

/* So that no repair moves the directory in which another is still to be made. */
static int compare_depth(const void *first, const void *second)
{
	const struct damage *a = first, *b = second;
	size_t length_a = a->uncovered ? SIZE_MAX : strlen(a->path);
	size_t length_b = b->uncovered ? SIZE_MAX : strlen(b->path);

	if (length_a != length_b)
		return length_a < length_b ? 1 : -1;
	return strcmp(a->path, b->path);
}

static int repair_all(struct repair *repair, struct union_check *check, struct damages *found,
		      bool *changed)
{
	int err = 0;

	*changed = false;
	if (found->count)
		qsort(found->items, found->count, sizeof(*found->items), compare_depth);
	for (size_t i = 0; !err && !check->repair_err && i < found->count; i++) {
		autofree char *remedy = NULL;

		if (check->is_cancelled(check))
			return -ECANCELED;
		check->repair_err = repair_damage(repair, &found->items[i], &remedy);
		*changed |= remedy || check->repair_err;
		if (remedy)
			err = report(check, &found->items[i], remedy);
	}
	return err;
}

/* A new proof also vouches for a copy's count of links, so that must be right first. */
static int recount_before_trust(struct unionfs *fs)
{
	autolisting struct layer_listing index = { 0 };

	return layer_list_index(&fs->upper, &index) ?: recount_links(fs, &index);
}

int union_check(struct unionfs *fs, struct union_check *check, struct error *error)
{
	cleanup(repair_free) struct repair repair = { .fs = fs };
	cleanup(damages_free) struct damages found = { 0 };
	bool repairs = fs->purpose == UNION_REPAIR || fs->purpose == UNION_TRUST, changed = true;
	int err = repairs ? check_log(&repair, check) : 0;

	if (!err && !check->repair_err)
		err = check_record(&repair, check, repairs);
	if (err == -EEXIST)
		return error_set(error, err,
				 "the workdir holds an unfinished change of another upper layer");
	if (!err && repairs && !check->repair_err) {
		fs->stuck = false;
		check->repair_err = work_clear(&fs->work);
	}
	if (!err && fs->purpose == UNION_TRUST && !check->repair_err)
		check->repair_err = recount_before_trust(fs);
	for (int round = 0; !err && changed; round++) {
		damages_free(&found);
		err = scan_upper(fs, check, &found);
		changed = false;
		if (!err && repairs && round < MAX_ROUNDS)
			err = repair_all(&repair, check, &found, &changed);
	}
	for (size_t i = 0; !err && i < found.count; i++)
		err = report(check, &found.items[i], NULL);
	if (!err && repairs)
		err = store_sync_all(fs->upper.root);
	return err ? error_errno(error, err, "the check stopped") : 0;
}
