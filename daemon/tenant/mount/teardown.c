// SPDX-License-Identifier: Apache-2.0
#include "tenant/mount/teardown.h"

#include <errno.h>

#include "base/deadline.h"
#include "base/throttle.h"
#include "host/write_back.h"
#include "tenant/mount/backlog.h"
#include "tenant/mount/items.h"

/* With the waits before and after it, a stop that makes no progress takes less than 30 seconds. */
#define STOP_MS 17000
/* The end of that is for closing the logs that could not be applied. */
#define STOP_CLOSE_MS 3000
/* How long it applies backlogs. The systemd units' timeouts allow for this. */
#define STOP_DRAIN_MS 60000
#define STOP_POLL_MS 200
/* A mount that has been handed a log is served or refused by then. */
#define ARRIVAL_MS 30000

static void leave_tenant(struct mount *mount)
{
	struct tenant *tenant = mount->tenant;

	guard(&tenant->lock);
	if (mount->state != MOUNT_PREPARED)
		TAILQ_REMOVE(&tenant->mounts, mount, link);
	mount_set_arriving(mount, false);
	tenant->mount_count--;
	tenant->unkept -= mount->is_unkept;
	pthread_cond_broadcast(&tenant->changed);
}

/* The keeper has the layers for as long as the journal may have anything for them. */
void mount_close_tree(struct mount *mount, bool stays_kept)
{
	struct tree *tree = take(&mount->tree);
	int untold = tree && mount->cell ? atomic_exchange(&mount->cell->untold.loss, 0) : 0, err;

	untold = posting_stop(mount->posting) ?: untold;
	mount_visit_backings(mount, fusebpf_close_backing);
	backlog_begin_leaving(mount);
	err = tree ? tree->ops->free(tree) : union_free(mount->fs);
	mount->fs = NULL;
	err = cephfs_untrack(take(&mount->tracker)) ?: err ?: untold;
	/* A failed mount has been counted. */
	if (err && !(mount->cell && mount->cell->has_failed)) {
		struct error loss;

		error_errno(&loss, err, "changes to %s may be lost", mount_point(mount));
		tenant_note_loss(mount->tenant, &loss);
	}
	/* First, since a successor looks for a link only if it finds the mount. */
	mount_item_drop(mount, ITEM_LINK);
	if (!mount->posting)
		mount_item_end_outbox(mount);
	mount_item_drop(mount, ITEM_OUTBOX);
	if (!stays_kept)
		mount_item_drop(mount, ITEM_MOUNT);
	backlog_drop_inherited(mount);
	store_put(take(&mount->upper));
	store_put(take(&mount->work));
	if (mount->image_ref)
		image_table_put(take(&mount->image_ref));
	image_store_close(&mount->pinned.image_store);
	/* Last, since it takes a grace period and the next mount may be waiting for the layers. */
	posting_free(take(&mount->posting));
	fusebpf_detach(take(&mount->fast_path));
}

/* A stop may look at it for as long as the mount is in the list. */
static void free_cell(struct mount *mount)
{
	guard(&mount->tenant->lock);
	cell_free(mount->section, take(&mount->cell));
}

void mount_discard(struct mount *mount)
{
	mount_item_drop(mount, ITEM_CONNECTION);
	mount_item_drop(mount, ITEM_RING);
	session_free(take(&mount->session));
	mount_close_tree(mount, false);
	if (mount->account)
		fusebpf_meter_remove_mount(mount->tenant->accounts.meter, mount->account);
	cell_free(mount->section, mount->numbers);
	free_cell(mount);
	section_close(mount->section);
	leave_tenant(mount);
	options_free(&mount->options);
	message_free(&mount->request);
	if (mount->client >= 0)
		close(mount->client);
	free(mount);
}

static bool is_connected(const struct mount *mount)
{
	return mount->state == MOUNT_SERVED || mount->state == MOUNT_FAILED;
}

static void *take_down(void *argument)
{
	struct mount *mount = argument;
	struct tenant *tenant = mount->tenant;

	pthread_mutex_lock(&tenant->lock);
	while (mount->users)
		pthread_cond_wait(&tenant->changed, &tenant->lock);
	pthread_mutex_unlock(&tenant->lock);
	/* The next mount of its layers waits only so long. */
	throttle_enter(&throttle_exempt);
	mount_discard(mount);
	return NULL;
}

/* Taking a mount down may wait for Ceph, so it gets a thread of its own. */
static bool start_taking_down(struct mount *mount)
{
	pthread_t thread;

	if (mount->tree)
		mount->tree->ops->retire(mount->tree);
	if (mount->image_ref)
		image_table_retire(mount->image_ref);
	if (pthread_create(&thread, NULL, take_down, mount))
		return false;
	pthread_detach(thread);
	return true;
}

void mount_end(struct mount *mount)
{
	/* If there is no thread to be had, the next request to the daemon tries again. */
	if (is_connected(mount) && start_taking_down(mount))
		mount_set_state(mount, MOUNT_ENDED);
}

void mount_discard_later(struct mount *mount)
{
	if (!start_taking_down(mount))
		mount_discard(mount);
}

void mount_notice_unmounts(struct tenant *tenant)
{
	struct mount *mount;

	guard(&tenant->lock);
	TAILQ_FOREACH(mount, &tenant->mounts, link)
		if (is_connected(mount) && session_is_unmounted(mount->session))
			mount_end(mount);
}

/* Under tenant.lock. */
static int report_once(struct error *note, struct error *error)
{
	if (!*note->text)
		return 0;
	*error = *note;
	*note->text = 0;
	return -EIO;
}

/* Under tenant.lock. No sync can succeed over what a failed mount has lost. */
static int report_failed(struct tenant *tenant, struct error *error)
{
	struct mount *mount;

	TAILQ_FOREACH(mount, &tenant->mounts, link)
		if (mount->state == MOUNT_FAILED)
			return error_set(
				error, -EIO,
				"%.300s has failed, so changes that were not synced may be lost: %s",
				mount_point(mount), mount->cell->cause);
	return 0;
}

static int explain_failed_sync(struct mount *mount, int err, struct error *error)
{
	struct staged_backlog backlog = { 0 };

	if (mount->staged)
		backlog = staged_backlog(mount->staged);
	return error_set(error, err, "cannot sync %s: %s", mount_point(mount),
			 *backlog.obstacle.text ? backlog.obstacle.text : strerror(-err));
}

static int sync_served(struct tenant *tenant, struct error *error)
{
	int result = 0;

	mount_notice_unmounts(tenant);
	for (struct mount *mount = NULL; (mount = mount_next_served(tenant, mount));) {
		int err;

		session_drain(mount->session);
		err = posting_flush(mount->posting) ?: mount->tree->ops->sync(mount->tree);
		err = atomic_exchange(&mount->cell->untold.refusal, 0) ?: err;
		err = atomic_exchange(&mount->cell->untold.loss, 0) ?: err;
		/* It was unmounted meanwhile, and taking it down does the rest. */
		if (err && err != -EINTR)
			result = explain_failed_sync(mount, err, error);
	}
	return result;
}

/* Under tenant.lock. Later mounts do not count, or on a busy host the wait might never end. */
static void await_ended(struct tenant *tenant)
{
	uint64_t last = tenant->last_serial;

	for (struct mount *mount = TAILQ_FIRST(&tenant->mounts); mount && mount->serial <= last;) {
		if (mount->state != MOUNT_ENDED) {
			mount = TAILQ_NEXT(mount, link);
			continue;
		}
		pthread_cond_wait(&tenant->changed, &tenant->lock);
		mount = TAILQ_FIRST(&tenant->mounts);
	}
}

/* Whether a log has gone to another mount since the last call, which is then in the list. */
static bool await_handovers(struct tenant *tenant, uint64_t *seen)
{
	guard(&tenant->lock);
	if (*seen == tenant->handovers)
		return false;
	*seen = tenant->handovers;
	for (struct timespec deadline = deadline_after(ARRIVAL_MS);
	     tenant->arriving && tenant_wait(tenant, deadline);)
		;
	return true;
}

int mount_sync_all(struct tenant *tenant, struct error *error)
{
	uint64_t handovers = 0;
	int err;

	tenant_await_recovery(tenant, RECOVERY_CATCHING_UP);
	await_handovers(tenant, &handovers);
	do {
		err = sync_served(tenant, error);
		guard(&tenant->lock);
		await_ended(tenant);
	} while (!err && await_handovers(tenant, &handovers));

	guard(&tenant->lock);
	err = report_once(&tenant->lost, error) ?: report_failed(tenant, error) ?: err;
	return err ?: backlog_report_left_logs(tenant, error);
}

/* Returns how many mounts there are to stop. */
static size_t begin_stopping(struct tenant *tenant, dev_t devices[MOUNT_LIMIT])
{
	struct mount *mount;
	size_t count = 0;

	throttle_lift(STOP_LIFT_SECONDS);
	guard(&tenant->lock);
	tenant->stopping = true;
	report_failed(tenant, &tenant->lost);
	pthread_cond_broadcast(&tenant->changed);
	TAILQ_FOREACH(mount, &tenant->mounts, link)
		if (mount->state == MOUNT_RECOVERING ||
		    (is_connected(mount) && !session_is_unmounted(mount->session)))
			devices[count++] = mount->device;
	return count;
}

struct stop_deadlines {
	struct timespec stalled, end; /* progress renews these */
	struct timespec last_drain;
};

static void renew_stop(struct stop_deadlines *deadlines)
{
	deadlines->stalled = deadline_after(STOP_MS - STOP_CLOSE_MS);
	deadlines->end = deadline_after(STOP_MS);
}

/* Under tenant.lock. False if Ceph has stopped answering before all mounts are gone. */
static bool await_stopped(struct tenant *tenant, struct stop_deadlines *deadlines)
{
	uint64_t progress = backlog_progress(tenant);

	while (!TAILQ_EMPTY(&tenant->mounts) || tenant->recovery != RECOVERY_DONE) {
		uint64_t before = progress;

		tenant_wait(tenant, deadline_after(STOP_POLL_MS));
		progress = backlog_progress(tenant);
		if (progress != before && !tenant->leaves_logs)
			renew_stop(deadlines);
		if (deadline_passed(deadlines->end))
			return false;
		tenant->leaves_logs = deadline_passed(deadlines->stalled) ||
				      deadline_passed(deadlines->last_drain);
	}
	return true;
}

/* Under tenant.lock. */
static int report_unstopped(struct tenant *tenant, struct error *error)
{
	struct mount *mount;

	TAILQ_FOREACH(mount, &tenant->mounts, link) {
		backlog_note_shipped(mount);
		if (mount->cell && !mount->cell->is_shipped)
			return error_set(
				error, -ETIMEDOUT,
				"a store did not answer, so changes that were not synced may be lost");
	}
	if (report_once(&tenant->lost, error))
		return -EIO;
	return error_set(
		error, -ETIMEDOUT,
		"Ceph did not answer; nothing is lost, but upper layers may keep changes in their logs, which their next mount or tenantctl check will apply");
}

int mount_stop_all(struct tenant *tenant, struct error *error)
{
	struct stop_deadlines deadlines = { .last_drain = deadline_after(STOP_DRAIN_MS) };
	dev_t devices[MOUNT_LIMIT];
	struct mount *mount;
	int err;

	/* Unmounting counts, since it waits for the stores too. */
	renew_stop(&deadlines);
	err = write_back_and_unmount(devices, begin_stopping(tenant, devices), error);
	guard(&tenant->lock);
	TAILQ_FOREACH(mount, &tenant->mounts, link)
		mount_end(mount);
	if (!await_stopped(tenant, &deadlines))
		return report_unstopped(tenant, error);
	return report_once(&tenant->lost, error) ?: err ?: backlog_report_left_logs(tenant, error);
}
