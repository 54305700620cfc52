// SPDX-License-Identifier: Apache-2.0
/* Checking an upper layer for tenantctl. */
#include "admin/commands.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "admin/report.h"
#include "base/log.h"
#include "tenant/mount/backlog.h"

/* Of those that were repaired, and of the others. */
#define MAX_LISTED 1000
#define MAX_PATH_BYTES 4096

static const struct {
	const char *name, *text;
} kinds[] = {
	[DAMAGE_UNFINISHED] = { "unfinished_change", "a crash interrupted a change" },
	[DAMAGE_RECORD] = { "damaged_record", "the record of an unfinished change is damaged" },
	[DAMAGE_MARKER] = { "damaged_marker", "a marker is damaged" },
	[DAMAGE_MAP] = { "damaged_map", "its block map is damaged" },
	[DAMAGE_ORIGIN] = { "lost_origin", "its origin in the image has changed or gone" },
	[DAMAGE_SHOWN_TWICE] = { "shown_twice", "its origin is also shown elsewhere" },
	[DAMAGE_STRAY_MAP] = { "stray_map", "no file has this block map" },
	[DAMAGE_UNPROVEN] = { "unproven_origin",
			      "its origin may have changed; if it was only copied, see --trust-origins" },
	[DAMAGE_LOG] = { "damaged_log", "the log of the latest changes is damaged" },
	[DAMAGE_LOST_LOG] = { "lost_log",
			      "the log of the latest changes is missing, or does not fit the layer" },
	[DAMAGE_UNREADABLE] = { "unreadable", NULL },
};

struct checker {
	struct mount_check run;
	json_t *problems;
	json_int_t repaired, remaining;
};

static int found(struct union_check *check, const struct union_damage *damage)
{
	struct checker *checker = container_of(check, struct checker, run.check);
	const char *text = kinds[damage->kind].text ?: strerror(-damage->err);
	json_int_t *count = damage->remedy ? &checker->repaired : &checker->remaining;
	char path[MAX_PATH_BYTES] = "";
	json_t *problem;

	if (damage->path)
		snprintf(path, sizeof(path), "/%s", damage->path);
	/* The report lists only so many, and its reader may be gone before it comes. */
	if (damage->remedy)
		log_info("repair of %s%s: %s: %s", checker->run.mount->options.upper.path, path,
			 text, damage->remedy);
	if (++*count > MAX_LISTED)
		return 0;
	problem = json_pack("{s:s, s:o, s:s, s:o}", "kind", kinds[damage->kind].name, "path",
			    report_text_or_null(path), "message", text, "repair",
			    report_text_or_null(damage->remedy));
	return json_array_append_new(checker->problems, problem) ? -ENOMEM : 0;
}

int check_run(struct mount *mount, int socket, char **text, struct error *error)
{
	cleanup(json_decrefp) json_t *problems = json_array();
	struct checker checker = {
		{ { .found = found, .is_cancelled = mount_check_is_cancelled }, mount, socket },
		.problems = problems,
	};
	struct union_check *check = &checker.run.check;
	int err = union_check(mount->fs, check, error);

	if (err)
		return err;
	/* Closing the layer would do that too, but could not say why it has failed. */
	err = backlog_drain(mount, error);
	if (err && !checker.repaired)
		return err;
	check->repair_err = check->repair_err ?: err;
	*text = report_dump(json_pack(
		"{s:I, s:I, s:I, s:s?, s:O}", "objects", (json_int_t)check->objects, "repaired",
		checker.repaired, "remaining", checker.remaining, "repair_error",
		check->repair_err ? strerror(-check->repair_err) : NULL, "problems", problems));
	return *text ? 0 : error_errno(error, -ENOMEM, "the report");
}
