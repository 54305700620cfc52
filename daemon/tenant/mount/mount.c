// SPDX-License-Identifier: Apache-2.0
#include "tenant/mount/mount.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>

#include "base/deadline.h"
#include "base/log.h"
#include "host/mounts.h"
#include "host/rundir.h"
#include "base/throttle.h"
#include "tenant/mount/items.h"
#include "image/backing.h"
#include "volume/volume.h"

/* With the waits before and after it, a stop takes less than 30 seconds. */
#define STOP_MS 17000
#define STALL_MS 1000
#define LIFT_SECONDS 60

static void leave_tenant(struct mount *mount)
{
	struct tenant *tenant = mount->tenant;

	guard(&tenant->lock);
	if (mount->state != MOUNT_PREPARED)
		TAILQ_REMOVE(&tenant->mounts, mount, link);
	tenant->mount_count--;
	tenant->failover.unkept -= mount->is_unkept;
	pthread_cond_broadcast(&tenant->changed);
}

static void note_loss(const struct mount *mount, int err)
{
	struct tenant *tenant = mount->tenant;

	guard(&tenant->lock);
	error_errno(&tenant->lost, err, "changes to %s may be lost",
		    mount->request.fields[PREPARE_MOUNTPOINT]);
	log_error("%s", tenant->lost.text);
	++*failover_losses(&tenant->failover);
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
				mount->request.fields[PREPARE_MOUNTPOINT], mount->cell->cause);
	return 0;
}

static void close_session(struct mount *mount)
{
	session_free(take(&mount->session));
}

/* With the fast path, they are in a table of the whole tenant's. */
static void visit_backings(struct mount *mount, void (*visit)(struct fusebpf *fb, int32_t id))
{
	if (mount->fs && (mount->fast_path || (mount->cell && mount->cell->has_fast_path)))
		union_visit_backings(mount->fs, visit, mount->tenant->fb);
}

/* An aborted connection sends no RELEASE. The id may then go to another mount. */
static void close_shares(struct mount *mount)
{
	if (!mount->cell)
		return;
	fusebpf_close_shares(mount->tenant->fb, mount->cell->fast_path_id);
	mount->cell->fast_path_id = 0;
}

/* The keeper has the layers for as long as the journal may have anything for them. */
static void close_tree(struct mount *mount, bool stays_kept)
{
	struct tree *tree = take(&mount->tree);
	int err;

	visit_backings(mount, fusebpf_close_backing);
	close_shares(mount);
	err = tree ? tree->ops->free(tree) : union_free(mount->fs);
	mount->fs = NULL;
	err = cephfs_untrack(take(&mount->tracker)) ?: err;
	/* A failed mount has been counted. */
	if (err && !(mount->cell && mount->cell->has_failed))
		note_loss(mount, err);
	if (!stays_kept)
		mount_item_drop(mount, ITEM_MOUNT);
	mount_item_drop(mount, ITEM_LINK);
	store_put(take(&mount->upper));
	store_put(take(&mount->work));
	if (mount->image_ref)
		image_table_put(take(&mount->image_ref));
	pinned_image_close(&mount->pinned);
	/* Last, since it takes a grace period and the next mount may be waiting for the layers. */
	fusebpf_detach(take(&mount->fast_path));
}

void mount_discard(struct mount *mount)
{
	mount_item_drop(mount, ITEM_CONNECTION);
	mount_item_drop(mount, ITEM_RING);
	close_session(mount);
	close_tree(mount, false);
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

/* Under tenant.lock. Taking a mount down may wait for Ceph, so it gets a thread of its own. */
static void end_locked(struct mount *mount)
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
	mount->state = MOUNT_ENDED;
}

static void end(void *argument)
{
	struct mount *mount = argument;

	guard(&mount->tenant->lock);
	end_locked(mount);
}

void mount_put(struct mount *mount)
{
	guard(&mount->tenant->lock);
	mount->users--;
	pthread_cond_broadcast(&mount->tenant->changed);
}

static int attach(struct mount *mount, struct error *error)
{
	struct fusebpf *fb = mount->tenant->fb;
	int fd = session_fd(mount->session), err;
	uint64_t root;

	/* What another client may change at any moment, BPF cannot know. */
	if (!fb || mount->tree->is_shared ||
	    (mount->is_inherited ? !mount->cell->fast_path_id : mount->options.bpf == BPF_OFF))
		return 0;
	root = mount->fs ? image_root(mount->image)->id : volume_root_alias(mount->tree);
	if (mount->is_inherited)
		err = fusebpf_reattach(fb, mount->cell->fast_path_id, fd, root, &mount->fast_path);
	else
		err = fusebpf_attach(fb, fd, root, &mount->fast_path);
	if (err)
		close_shares(mount);
	mount->cell->fast_path_id = fusebpf_get_id(mount->fast_path);
	/* A mount that the keeper did not have may have left opens under this id when it died. */
	if (!mount->is_inherited && mount->tenant->failover.is_successor)
		fusebpf_close_shares(fb, mount->cell->fast_path_id);
	if (!err)
		return 0;
	error_errno(error, err, "cannot attach the BPF program");
	log_warning("%s: %s", mount->request.fields[PREPARE_MOUNTPOINT], error->text);
	return mount->options.bpf == BPF_ON && !mount->is_inherited ? err : 0;
}

static uint32_t wanted_sharing(const struct mount *mount)
{
	const struct options *options = &mount->options;

	if (!mount->fs || options->share == SHARE_NONE || !rundir_is_privileged())
		return 0;
	if (options->share == SHARE_ALL)
		return BACKING_ANY;
	/* Passthrough cannot follow a write, and a remount may lift "ro" without our knowledge. */
	if (options->upper.path)
		return options->share == SHARE_MAPPED ? BACKING_ELF : 0;
	/* Nothing can be written, so passthrough has no price. But the maps are faster still. */
	return mount->fast_path ? BACKING_ELF | BACKING_LARGE : BACKING_ANY;
}

static bool wants_upper_passthrough(const struct mount *mount)
{
	/* The kernel would not sync such writes. */
	return mount->options.upper_passthrough && !(mount->options.flags & MS_SYNCHRONOUS) &&
	       rundir_is_privileged();
}

void mount_update_account(struct mount *mount)
{
	if (mount->fast_path)
		fusebpf_set_account(mount->fast_path,
				    mount->tenant->accounts.is_on ? mount->account : 0);
}

/* Before INIT is answered, since the kernel holds back every other request until then. */
static void open_account(struct mount *mount)
{
	struct fusebpf_meter *meter = mount->tenant->accounts.meter;
	int err = meter ? fusebpf_meter_add_mount(meter, mount->device, &mount->account) : 0;

	if (err)
		log_warning("%s will not be accounted for: %s",
			    mount->request.fields[PREPARE_MOUNTPOINT], strerror(-err));
	guard(&mount->tenant->lock);
	mount_update_account(mount);
}

static int open_session(struct mount *mount, int fd)
{
	return session_new(fd, &(struct session_setup){ mount->tree, mount->section, end, mount },
			   &mount->session);
}

/* All but reading its requests. */
static int start(struct mount *mount, int fd, struct error *error)
{
	bool passthrough = wanted_sharing(mount) || wants_upper_passthrough(mount);
	struct tree_kernel kernel;
	int err = open_session(mount, fd);

	if (err)
		return error_errno(error, err, "cannot open a FUSE session");
	err = attach(mount, error);
	if (err)
		return err;
	open_account(mount);
	kernel = session_kernel(mount->session);
	kernel.fb = mount->tenant->fb;
	kernel.fast_path = mount->fast_path;
	if (!mount->fs)
		volume_start(mount->tree, &kernel);
	err = session_init(mount->session, &mount->cell->init, &passthrough,
			   mount->options.io_uring ? &mount->no_ring : NULL, error);
	if (err)
		return err;
	kernel.sharing = mount->sharing = passthrough ? wanted_sharing(mount) : 0;
	/* Such writes would go on when a ring has ended with its daemon. */
	kernel.passes_upper =
		passthrough && wants_upper_passthrough(mount) && !session_has_ring(mount->session);
	err = mount->fs ? union_start(mount->fs, &kernel) : 0;
	if (err)
		return error_errno(error, err, "cannot read the upper layer");
	visit_backings(mount, fusebpf_spare_backing);
	if (mount->fast_path) {
		fusebpf_set_sharing(mount->fast_path, mount->sharing);
		fusebpf_enable(mount->fast_path);
	}
	return 0;
}

static int go_live(struct mount *mount, struct error *error)
{
	mount_items_put(mount);
	return session_start(mount->session, mount->tenant->pool, error);
}

/* Under tenant.lock. */
static void publish_locked(struct mount *mount)
{
	mount_update_account(mount);
	mount->state = mount->tree ? MOUNT_SERVED : MOUNT_FAILED;
	pthread_cond_broadcast(&mount->tenant->changed);
	/* Until now nobody could end it. */
	if (mount->tenant->stopping || session_is_unmounted(mount->session))
		end_locked(mount);
}

int mount_serve(struct mount *mount, int fd, dev_t device, struct error *error)
{
	struct tenant *tenant = mount->tenant;
	int err;

	accounts_start(tenant);
	mount->device = device;
	err = start(mount, fd, error) ?: go_live(mount, error);
	if (err) {
		mount_discard(mount);
		return err;
	}
	guard(&tenant->lock);
	TAILQ_INSERT_TAIL(&tenant->mounts, mount, link);
	tenant_note_served(tenant);
	failover_forget_disconnected(&tenant->failover, mount->request.fields[PREPARE_MOUNTPOINT]);
	publish_locked(mount);
	return tenant->stopping ? error_set(error, -ESHUTDOWN, "the tenant's daemon is stopping") :
				  0;
}

static bool holds_nothing(void *context, uint64_t id)
{
	(void)context;
	(void)id;
	return false;
}

static void close_nothing(void *context, int backing_id)
{
	(void)context;
	(void)backing_id;
}

int mount_resume(struct mount *mount, int fd, struct error *error)
{
	const struct tree_kernel gone = { .holds = holds_nothing, .close_backing = close_nothing };
	int err;

	if (fd >= 0)
		return start(mount, fd, error) ?: go_live(mount, error);
	err = mount->fs ? union_start(mount->fs, &gone) : 0;
	return err ? error_errno(error, err, "cannot read the upper layer") : 0;
}

int mount_fail(struct mount *mount, int fd, const char *cause)
{
	struct error ignored;
	int err;

	if (!mount->cell->has_failed) {
		snprintf(mount->cell->cause, sizeof(mount->cell->cause), "%s", cause);
		mount->cell->has_failed = true;
	}
	close_tree(mount, true);
	close_session(mount);
	err = open_session(mount, fd);
	return err ?: go_live(mount, &ignored);
}

void mount_publish(struct mount *mount)
{
	guard(&mount->tenant->lock);
	publish_locked(mount);
}

void mount_note_eviction(struct tenant *tenant)
{
	struct mount *mount;

	guard(&tenant->lock);
	TAILQ_FOREACH(mount, &tenant->mounts, link)
		if (mount->state == MOUNT_SERVED)
			mount->cell->last_alive = VOLUME_LONG_AGO;
}

int mount_checkpoint(struct mount *mount)
{
	return mount->tree->ops->checkpoint(mount->tree);
}

void mount_finish_interrupted(struct tenant *tenant)
{
	bool stalls = cephfs_stalled_ms(NULL) >= STALL_MS;

	pool_stretch(tenant->pool, stalls);
	for (struct mount *mount = NULL; stalls && (mount = mount_next_served(tenant, mount));)
		session_finish_interrupted(mount->session);
}

void mount_notice_unmounts(struct tenant *tenant)
{
	struct mount *mount;

	guard(&tenant->lock);
	TAILQ_FOREACH(mount, &tenant->mounts, link)
		if (is_connected(mount) && session_is_unmounted(mount->session))
			end_locked(mount);
}

bool mount_is_own(struct tenant *tenant, dev_t device)
{
	struct mount *mount;

	guard(&tenant->lock);
	TAILQ_FOREACH(mount, &tenant->mounts, link)
		if (mount->state != MOUNT_ENDED && mount->device == device)
			return true;
	return false;
}

struct mount *mount_next_served(struct tenant *tenant, struct mount *previous)
{
	struct mount *mount;

	pthread_mutex_lock(&tenant->lock);
	mount = previous ? TAILQ_NEXT(previous, link) : TAILQ_FIRST(&tenant->mounts);
	while (mount && mount->state != MOUNT_SERVED)
		mount = TAILQ_NEXT(mount, link);
	if (mount)
		mount->users++;
	pthread_mutex_unlock(&tenant->lock);
	if (previous)
		mount_put(previous);
	return mount;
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

static void await_recovery(struct tenant *tenant)
{
	guard(&tenant->lock);
	while (tenant->failover.is_recovering)
		pthread_cond_wait(&tenant->changed, &tenant->lock);
}

int mount_sync_all(struct tenant *tenant, struct error *error)
{
	int result = 0;

	await_recovery(tenant);
	mount_notice_unmounts(tenant);
	for (struct mount *mount = NULL; (mount = mount_next_served(tenant, mount));) {
		int err;

		session_drain(mount->session);
		err = mount->tree->ops->sync(mount->tree);
		if (err)
			result = error_errno(error, err, "cannot sync %s",
					     mount->request.fields[PREPARE_MOUNTPOINT]);
	}
	return await_ended(tenant, error) ?: result;
}

void mount_lift_limits(void)
{
	throttle_lift(LIFT_SECONDS);
}

/* Returns how many mounts there are to stop. */
static size_t begin_stopping(struct tenant *tenant, dev_t devices[MOUNT_LIMIT])
{
	struct mount *mount;
	size_t count = 0;

	mount_lift_limits();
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
	int late = 0, err = mounts_retire(devices, begin_stopping(tenant, devices), error);

	guard(&tenant->lock);
	TAILQ_FOREACH(mount, &tenant->mounts, link)
		end_locked(mount);
	while ((!TAILQ_EMPTY(&tenant->mounts) || tenant->failover.is_settling) && !late)
		late = pthread_cond_clockwait(&tenant->changed, &tenant->lock, CLOCK_MONOTONIC,
					      &deadline);
	if (late)
		return error_set(
			error, -ETIMEDOUT,
			"a store did not answer, so changes that were not synced may be lost");
	return report_loss(tenant, error) ?: err;
}
