// SPDX-License-Identifier: Apache-2.0
#include "tenant/mount/backlog.h"

#include <stdio.h>
#include <string.h>

#include "base/deadline.h"
#include "base/log.h"
#include "layer/owner.h"

/* The helper of a mount that is refused waits for its answer until then. */
#define REFUSED_MS 3000

/* One that was never served: a job such as a check, or a mount that is refused after all. */
static bool prepared_gives_way(struct mount *mount)
{
	if (mount->request.kind == MESSAGE_PREPARE) {
		if (!mount->drain_deadline.tv_sec)
			mount->drain_deadline = deadline_after(REFUSED_MS);
		return deadline_passed(mount->drain_deadline);
	}
	if (mount->staged) {
		uint64_t progress = staged_backlog(mount->staged).progress;

		if (progress != mount->drain_progress)
			deadline_renew(OWNER_STALL_MS);
		mount->drain_progress = progress;
	}
	return mount->tenant->stopping;
}

bool backlog_is_shipped(struct mount *mount)
{
	if (mount->is_leaving && mount->staged && !staged_backlog(mount->staged).unshipped_bytes)
		mount->cell->is_shipped = true;
	return !mount->cell || mount->cell->is_shipped;
}

bool backlog_gives_way(void *context)
{
	struct mount *mount = context;

	guard(&mount->tenant->lock);
	if (mount->state == MOUNT_PREPARED)
		return prepared_gives_way(mount);
	/* A sync holds the mount, which would keep its next owner waiting. */
	if (!mount->is_leaving)
		return mount->state != MOUNT_SERVED;
	backlog_is_shipped(mount);
	/* The mounts that have not failed wait for the recovery of one that has. */
	return mount->tenant->leaves_logs || mount->state == MOUNT_RECOVERING;
}

static void note_left_log(struct mount *mount, const char *cause)
{
	struct tenant *tenant = mount->tenant;
	const char *path = mount->options.upper.path;

	error_set(
		&tenant->left_log, 0,
		"ceph@%.300s keeps changes in its log, which its next mount or tenantctl check will apply: %.400s",
		path, cause);
	snprintf(tenant->left_log_path, sizeof(tenant->left_log_path), "%s", path);
	log_warning("%s", tenant->left_log.text);
}

void backlog_closing(void *context)
{
	struct mount *mount = context;
	struct tenant *tenant = mount->tenant;
	struct staged_backlog left;

	guard(&tenant->lock);
	if (!mount->staged)
		return;
	backlog_is_shipped(mount);
	left = staged_backlog(take(&mount->staged));
	mount->drain_progress = left.progress;
	if (!left.bytes || mount->state != MOUNT_ENDED)
		return;
	if (*left.obstacle.text)
		note_left_log(mount, left.obstacle.text);
	else if (tenant->leaves_logs)
		note_left_log(mount, "nothing is lost, but the stop could wait no longer");
	else
		tenant->handovers++;
}

void backlog_attach(struct mount *mount)
{
	struct tenant *tenant = mount->tenant;

	guard(&tenant->lock);
	mount->staged = union_staged(mount->fs);
	if (mount->staged && !strcmp(tenant->left_log_path, mount->options.upper.path))
		*tenant->left_log.text = 0;
}

int backlog_drain(struct mount *mount, struct error *error)
{
	int err = mount->staged ? staged_drain(mount->staged, backlog_gives_way, mount, error) : 0;

	return err == -EINTR ? error_set(error, err, "the tenant's daemon is stopping") : err;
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
