// SPDX-License-Identifier: Apache-2.0
#include "tenant/mount/teardown.h"

#include <errno.h>

#include "base/deadline.h"
#include "base/throttle.h"
#include "host/mounts.h"
#include "tenant/mount/items.h"

/* With the waits before and after it, a stop takes less than 30 seconds. */
#define STOP_MS 17000

static void leave_tenant(struct mount *mount)
{
	struct tenant *tenant = mount->tenant;

	guard(&tenant->lock);
	if (mount->state != MOUNT_PREPARED)
		TAILQ_REMOVE(&tenant->mounts, mount, link);
	tenant->mount_count--;
	tenant->unkept -= mount->is_unkept;
	pthread_cond_broadcast(&tenant->changed);
}

/* The keeper has the layers for as long as the journal may have anything for them. */
void mount_close_tree(struct mount *mount, bool stays_kept)
{
	struct tree *tree = take(&mount->tree);
	int err;

	mount_visit_backings(mount, fusebpf_close_backing);
	mount_close_shares(mount);
	err = tree ? tree->ops->free(tree) : union_free(mount->fs);
	mount->fs = NULL;
	err = cephfs_untrack(take(&mount->tracker)) ?: err;
	/* A failed mount has been counted. */
	if (err && !(mount->cell && mount->cell->has_failed)) {
		struct error loss;

		error_errno(&loss, err, "changes to %s may be lost", mount_point(mount));
		tenant_note_loss(mount->tenant, &loss);
	}
	if (!stays_kept)
		mount_item_drop(mount, ITEM_MOUNT);
	mount_item_drop(mount, ITEM_LINK);
	store_put(take(&mount->upper));
	store_put(take(&mount->work));
	if (mount->image_ref)
		image_table_put(take(&mount->image_ref));
	image_store_close(&mount->pinned.image_store);
	/* Last, since it takes a grace period and the next mount may be waiting for the layers. */
	fusebpf_detach(take(&mount->fast_path));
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
	cell_free(mount->section, mount->cell);
	section_close(mount->section);
	leave_tenant(mount);
	options_free(&mount->options);
	message_free(&mount->request);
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
void mount_end(struct mount *mount)
{
	pthread_t thread;

	if (!is_connected(mount))
		return;
	if (mount->tree)
		mount->tree->ops->retire(mount->tree);
	if (mount->image_ref)
		image_table_retire(mount->image_ref);
	/* If there is no thread to be had, the next request to the daemon tries again. */
	if (pthread_create(&thread, NULL, take_down, mount))
		return;
	pthread_detach(thread);
	mount_set_state(mount, MOUNT_ENDED);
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
static int report_loss(struct tenant *tenant, struct error *error)
{
	if (!*tenant->lost.text)
		return 0;
	*error = tenant->lost;
	*tenant->lost.text = 0;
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

static int await_ended(struct tenant *tenant, struct error *error)
{
	guard(&tenant->lock);
	for (struct mount *mount = TAILQ_FIRST(&tenant->mounts); mount;) {
		if (mount->state != MOUNT_ENDED) {
			mount = TAILQ_NEXT(mount, link);
			continue;
		}
		pthread_cond_wait(&tenant->changed, &tenant->lock);
		mount = TAILQ_FIRST(&tenant->mounts);
	}
	return report_loss(tenant, error) ?: report_failed(tenant, error);
}

int mount_sync_all(struct tenant *tenant, struct error *error)
{
	int result = 0;

	tenant_await_recovery(tenant, RECOVERY_CATCHING_UP);
	mount_notice_unmounts(tenant);
	for (struct mount *mount = NULL; (mount = mount_next_served(tenant, mount));) {
		int err;

		session_drain(mount->session);
		err = mount->tree->ops->sync(mount->tree);
		if (err)
			result = error_errno(error, err, "cannot sync %s", mount_point(mount));
	}
	return await_ended(tenant, error) ?: result;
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

int mount_stop_all(struct tenant *tenant, struct error *error)
{
	struct timespec deadline = deadline_after(STOP_MS);
	dev_t devices[MOUNT_LIMIT];
	struct mount *mount;
	int err = mounts_unmount_all(devices, begin_stopping(tenant, devices), error);

	guard(&tenant->lock);
	TAILQ_FOREACH(mount, &tenant->mounts, link)
		mount_end(mount);
	while (!TAILQ_EMPTY(&tenant->mounts) || tenant->recovery != RECOVERY_DONE)
		if (!tenant_wait(tenant, deadline))
			return error_set(
				error, -ETIMEDOUT,
				"a store did not answer, so changes that were not synced may be lost");
	return report_loss(tenant, error) ?: err;
}
