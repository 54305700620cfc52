// SPDX-License-Identifier: Apache-2.0
#include "tenant/mount/backlog.h"

#include <poll.h>
#include <string.h>

#include "base/array.h"
#include "base/deadline.h"
#include "base/log.h"
#include "layer/owner.h"

/* The helper of a mount that is refused waits for its answer until then. */
#define REFUSED_MS 3000

/* For one that was never served: a job such as a check, or a mount that is refused after all. */
static const char *why_prepared_gives_way(const struct mount *mount)
{
	if (mount->request.kind == MESSAGE_PREPARE) {
		bool is_late =
			mount->drain_deadline.tv_sec && deadline_passed(mount->drain_deadline);

		return is_late ? "the mount that took the log over was refused" : NULL;
	}
	if (mount->tenant->stopping)
		return "the tenant's daemon is stopping";
	if (poll(&(struct pollfd){ mount->client, POLLRDHUP, 0 }, 1, 0) > 0)
		return "the command that was applying the log was cancelled";
	return NULL;
}

/* Under tenant.lock. Why the mount can wait no longer for its backlog, or NULL. */
static const char *why_gives_way(const struct mount *mount)
{
	if (mount->state == MOUNT_PREPARED)
		return why_prepared_gives_way(mount);
	/* A sync holds the mount, which would keep its next owner waiting. */
	if (!mount->is_leaving)
		return mount->state != MOUNT_SERVED ? "it was unmounted" : NULL;
	if (mount->tenant->leaves_logs)
		return "nothing is lost, but the stop could wait no longer";
	/* The mounts that have not failed wait for the recovery of one that has. */
	return mount->state == MOUNT_RECOVERING ? "its mount could not be recovered" : NULL;
}

/* Under tenant.lock. */
static void show_progress(struct mount *mount)
{
	uint64_t progress = staged_backlog(mount->staged).progress;

	if (progress == mount->drain_progress)
		return;
	mount->drain_progress = progress;
	if (mount->state == MOUNT_PREPARED)
		deadline_renew(OWNER_STALL_MS);
	/* It cannot let go of its lower layers, since a successor would need them. */
	if (mount->is_leaving && mount->image_ref)
		image_table_show_progress(mount->image_ref);
}

void backlog_note_shipped(struct mount *mount)
{
	if (mount->is_leaving && mount->staged && !staged_backlog(mount->staged).unshipped_bytes)
		mount->cell->is_shipped = true;
}

bool backlog_watch_drain(void *context)
{
	struct mount *mount = context;

	guard(&mount->tenant->lock);
	if (mount->staged)
		show_progress(mount);
	if (!mount->drain_deadline.tv_sec)
		mount->drain_deadline = deadline_after(REFUSED_MS);
	backlog_note_shipped(mount);
	return why_gives_way(mount);
}

void backlog_forget_left_log(struct mount *mount)
{
	struct tenant *tenant = mount->tenant;

	for (size_t i = tenant->left_log_count; mount->staged && i--;) {
		if (strcmp(tenant->left_logs[i].path, mount->options.upper.path) != 0)
			continue;
		free(tenant->left_logs[i].path);
		tenant->left_logs[i] = tenant->left_logs[--tenant->left_log_count];
	}
	if (!tenant->left_log_count)
		free(take(&tenant->left_logs));
}

static void note_left_log(struct mount *mount, const char *cause)
{
	struct tenant *tenant = mount->tenant;
	autofree char *path = strdup(mount->options.upper.path);
	struct left_log *slot =
		path ? array_push(&tenant->left_logs, &tenant->left_log_count) : NULL;
	struct error note;

	error_set(
		&note, 0,
		"ceph@%.300s keeps changes in its log, which its next mount or tenantctl check will apply: %.400s",
		mount->options.upper.path, cause);
	log_warning("%s", note.text);
	if (slot)
		*slot = (struct left_log){ take(&path), note };
}

int backlog_report_left_logs(struct tenant *tenant, struct error *error)
{
	size_t count = tenant->left_log_count;

	if (!count)
		return 0;
	*error = tenant->left_logs->note;
	if (count > 1)
		error_set(error, -EIO, "%.800s; the daemon's log names all %zu such layers",
			  tenant->left_logs->note.text, count);
	while (tenant->left_log_count)
		free(tenant->left_logs[--tenant->left_log_count].path);
	free(take(&tenant->left_logs));
	return -EIO;
}

void backlog_closing(void *context)
{
	struct mount *mount = context;
	struct tenant *tenant = mount->tenant;
	struct staged_backlog left;
	const char *cause;

	guard(&tenant->lock);
	if (!mount->staged)
		return;
	backlog_note_shipped(mount);
	backlog_forget_left_log(mount);
	left = staged_backlog(take(&mount->staged));
	mount->drain_progress = left.progress;
	if (!left.bytes)
		return;
	/* A drain ends early if it fails, if this mount gives way, or if the next one asks for the log. */
	cause = *left.obstacle.text ? left.obstacle.text : why_gives_way(mount);
	if (cause)
		note_left_log(mount, cause);
	else
		tenant->handovers++;
}

void backlog_attach(struct mount *mount)
{
	guard(&mount->tenant->lock);
	mount->staged = union_staged(mount->fs);
}

int backlog_drain(struct mount *mount, struct error *error)
{
	int err =
		mount->staged ? staged_drain(mount->staged, backlog_watch_drain, mount, error) : 0;

	if (err != -EINTR)
		return err;
	guard(&mount->tenant->lock);
	return error_set(error, err, "%s", why_gives_way(mount));
}

void backlog_begin_leaving(struct mount *mount)
{
	guard(&mount->tenant->lock);
	mount->is_leaving = true;
}

void backlog_drop_inherited(struct mount *mount)
{
	static const enum cell_kind kinds[] = { CELL_STAGED, CELL_RECORDS, CELL_BULK };

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		for (void *cell; (cell = section_inherit(mount->section, kinds[i]));)
			cell_free(mount->section, cell);
}

bool backlog_holds_up_writers(struct tenant *tenant)
{
	struct mount *mount;

	guard(&tenant->lock);
	TAILQ_FOREACH(mount, &tenant->mounts, link) {
		struct staged_backlog backlog;

		if (!mount->staged || mount->state != MOUNT_SERVED)
			continue;
		backlog = staged_backlog(mount->staged);
		if (*backlog.obstacle.text || backlog.slows_changes)
			return true;
	}
	return false;
}

uint64_t backlog_progress(struct tenant *tenant)
{
	uint64_t sum = 0;
	struct mount *mount;

	TAILQ_FOREACH(mount, &tenant->mounts, link)
		sum += 1 + (mount->staged ? staged_backlog(mount->staged).progress :
					    mount->drain_progress);
	return sum;
}
