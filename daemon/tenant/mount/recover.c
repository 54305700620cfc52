// SPDX-License-Identifier: Apache-2.0
/* Each mount has a thread for this, so that one which waits for Ceph holds up no other. */
#include "tenant/mount/recover.h"

#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <string.h>

#include "base/array.h"
#include "base/deadline.h"
#include "base/log.h"
#include "base/throttle.h"
#include "tenant/mount/items.h"
#include "tenant/mount/prepare.h"
#include "tenant/mount/serve.h"
#include "tenant/mount/teardown.h"

#define RETRY_MS 1000
#define USUAL_MS 2000
#define SIBLINGS_MS 10000
#define SWEEP_DELAY_MS 1000

/* The recovery of one mount. */
struct task {
	struct recovery *recovery;
	struct mount *mount;
	bool is_connected, has_thread;
	pthread_t thread;
};

struct recovery {
	struct tenant *tenant;
	struct task *tasks;
	size_t count;
	unsigned int closed_volumes[2]; /* tenant.lock; yet to be reopened: local, and in CephFS */
	unsigned int unserved; /* tenant.lock; connected mounts whose callers are still waiting */
};

static void enter_phase(struct tenant *tenant, enum recovery_phase phase)
{
	guard(&tenant->lock);
	assert(phase == tenant->recovery + 1);
	tenant->recovery = phase;
	pthread_cond_broadcast(&tenant->changed);
}

/* False once the tenant is stopping. */
static bool await_retry(struct mount *mount, const struct error *obstacle)
{
	struct timespec deadline = deadline_after(RETRY_MS);
	struct tenant *tenant = mount->tenant;

	guard(&tenant->lock);
	if (strcmp(mount->obstacle.text, obstacle->text) != 0)
		log_warning("%s is waiting: %s", mount_point(mount), obstacle->text);
	mount->obstacle = *obstacle;
	while (!tenant->stopping && tenant_wait(tenant, deadline))
		;
	return !tenant->stopping;
}

/* A refused key may yet be put right, like a cluster, and giving up would lose the journal. */
static int reopen(struct mount *mount, struct error *error)
{
	int err;

	if (mount->cell->has_failed) {
		err = error_set(error, -EIO, "%s", mount->cell->cause);
	} else {
		do
			err = mount_connect(mount, error);
		while (err && await_retry(mount, error));
	}
	tenant_await_recovery(mount->tenant, RECOVERY_REOPENING);
	return err ?: mount_reopen(mount, error);
}

static void note_loss(struct mount *mount, const struct error *cause)
{
	struct error loss;

	error_set(&loss, 0,
		  "cannot recover %.300s, so changes that were not synced may be lost: %.500s",
		  mount_point(mount), cause->text);
	tenant_note_loss(mount->tenant, &loss);
}

/* Two mounts may share a directory, and neither may take a lock that the other must retake. */
static void await_siblings(struct task *task)
{
	const struct layer_spec *volume = &task->mount->options.volume;
	unsigned int *closed = &task->recovery->closed_volumes[volume->ceph];
	struct timespec deadline = deadline_after(SIBLINGS_MS);
	struct tenant *tenant = task->mount->tenant;

	if (!volume->path || !task->is_connected)
		return;
	guard(&tenant->lock);
	if (!--*closed)
		pthread_cond_broadcast(&tenant->changed);
	while (*closed && tenant_wait(tenant, deadline))
		;
}

static bool has_unsaved_changes(struct mount *mount)
{
	const struct ledger_section *section = mount->section;
	autoclose int outbox = mount_item_get_fd(mount, ITEM_OUTBOX);

	return outbox >= 0 || section_has(section, CELL_SEGMENT) ||
	       (section_has(section, CELL_RECORDS) && !mount->cell->is_shipped);
}

/* Not a union, whose log keeps each change until the MDS has journalled it. */
static bool has_lost_names(const struct mount *mount)
{
	return mount->options.volume.path && mount->cell->unsafe.may_be_lost;
}

/*
 * The kernel and the ledger may know of names that the store has lost, and nothing tells which. So
 * the mount fails, as a local filesystem does when its journal is aborted. Its writes are redone.
 */
static int salvage(struct mount *mount, struct error *error)
{
	mount_resume(mount, -1, error);
	return error_set(
		error, -EIO,
		"a metadata server restarted before it had journalled the latest changes, and the daemon could not send them again");
}

/* Returns whether the mount is served with the fast path. It may be gone by then. */
static bool recover(struct task *task)
{
	struct mount *mount = task->mount;
	bool may_lose = task->is_connected || has_unsaved_changes(mount);
	bool has_fast_path;
	struct error error;
	int err, fd = -1;

	throttle_enter(&throttle_exempt);
	err = reopen(mount, &error);
	await_siblings(task);
	if (!err && has_lost_names(mount))
		err = salvage(mount, &error);
	if (!err && task->is_connected) {
		fd = mount_item_get_fd(mount, ITEM_CONNECTION);
		if (fd < 0)
			err = error_errno(&error, fd, "cannot get its connection");
	}
	err = err ?: mount_resume(mount, fd, &error);
	/* A mount that had failed already has been counted. */
	if (err && (may_lose || has_lost_names(mount)) && !mount->cell->has_failed)
		note_loss(mount, &error);
	if (err && task->is_connected)
		err = mount_fail(mount, mount_item_get_fd(mount, ITEM_CONNECTION), error.text);
	/* New mounts wait for the recovery, and must not wait for a backlog. */
	if (!err && !task->is_connected && mount->staged) {
		mount_discard_later(mount);
		return false;
	}
	if (err || !task->is_connected) {
		mount_discard(mount);
		return false;
	}
	guard(&mount->tenant->lock);
	has_fast_path = mount->fast_path;
	mount_publish(mount);
	return has_fast_path;
}

/* A sweep would take CPU time from the mounts that are about to be served. */
static void await_others(struct recovery *recovery)
{
	struct timespec deadline = deadline_after(SWEEP_DELAY_MS);
	struct tenant *tenant = recovery->tenant;

	guard(&tenant->lock);
	if (!--recovery->unserved)
		pthread_cond_broadcast(&tenant->changed);
	while (recovery->unserved && tenant_wait(tenant, deadline))
		;
}

/* Any mount that BPF is to answer for may sweep, since the others may be waiting for Ceph. */
static void *run_task(void *argument)
{
	struct task *task = argument;
	bool has_fast_path = recover(task);
	int err;

	if (task->is_connected)
		await_others(task->recovery);
	err = has_fast_path ? fusebpf_sweep(task->recovery->tenant->fb) : 0;
	if (err)
		log_warning("cannot clear the BPF maps, so BPF does not answer: %s",
			    strerror(-err));
	return NULL;
}

static void recover_some(struct recovery *recovery, bool connected)
{
	for (size_t i = 0; i < recovery->count; i++) {
		struct task *task = &recovery->tasks[i];

		if (task->is_connected != connected)
			continue;
		task->has_thread = !pthread_create(&task->thread, NULL, run_task, task);
		if (!task->has_thread)
			run_task(task);
	}
	for (size_t i = 0; i < recovery->count; i++)
		if (recovery->tasks[i].is_connected == connected && recovery->tasks[i].has_thread)
			pthread_join(recovery->tasks[i].thread, NULL);
}

static void *recover_all(void *argument)
{
	autofree struct recovery *recovery = argument;
	struct tenant *tenant = recovery->tenant;

	/* One that was being taken down may have passed its layers on to one of the others. */
	recover_some(recovery, true);
	recover_some(recovery, false);
	free(recovery->tasks);
	tenant_await_recovery(tenant, RECOVERY_REOPENING);
	enter_phase(tenant, RECOVERY_CATCHING_UP);
	periodic_wake(&tenant->checkpointer);
	for (struct mount *mount = NULL; (mount = mount_next_served(tenant, mount));)
		session_catch_up(mount->session);
	keeper_arm(&tenant->keeper);
	if (tenant->fb)
		fusebpf_drop_legacy(tenant->fb);
	enter_phase(tenant, RECOVERY_DONE);
	return NULL;
}

static int read_mount(struct mount *mount, uint64_t number, struct error *error)
{
	struct message *request = &mount->request;
	int err = section_open(mount->tenant->ledger, number, &mount->section);

	err = err ?: mount_item_get(mount, ITEM_MOUNT, request);
	mount->cell = section_inherit(mount->section, CELL_MOUNT);
	mount->numbers = section_inherit(mount->section, CELL_IMAGE);
	if (!err && (!mount->cell || request->field_count != 1 + PREPARE_FIELDS))
		err = -EPROTO;
	if (err)
		return error_errno(error, err, "cannot take over a mount");
	request->kind = MESSAGE_PREPARE;
	memmove(request->fields, request->fields + 1,
		--request->field_count * sizeof(*request->fields));
	mount->device = mount->cell->device;
	mount->inherited_at = volume_now();
	if (!mount->cell->last_alive)
		mount->cell->last_alive = mount->inherited_at;
	return options_parse(request->fields[PREPARE_OPTIONS], &mount->options, error);
}

/*
 * The kernel sends no request of a ring again, so its callers get errors, and before anything can
 * wait for Ceph. The mount is then as one that was being taken down, and its journal is replayed.
 */
static void disconnect_ring(struct mount *mount)
{
	cleanup(message_free) struct message item = { 0 };
	struct tenant *tenant = mount->tenant;
	bool is_mounted = !mount_item_get(mount, ITEM_RING, &item) && item.fd_count &&
			  !poll(&(struct pollfd){ .fd = item.fds[0] }, 1, 0);

	item_abort_connection(&item);
	mount_item_drop(mount, ITEM_RING);
	if (!is_mounted)
		return;
	log_error("%s is disconnected, since a mount with io_uring does not outlive its daemon",
		  mount_point(mount));
	guard(&tenant->lock);
	tenant_note_disconnected(tenant, mount_point(mount));
}

/* A failure ends this daemon, and leaves everything to the next. */
static int admit(struct recovery *recovery, uint64_t number, struct error *error)
{
	struct task *task = array_push(&recovery->tasks, &recovery->count);
	struct tenant *tenant = recovery->tenant;
	autoclose int fd = -1;
	struct mount *mount = task ? malloc(sizeof(*mount)) : NULL;
	int err;

	if (!mount)
		return error_errno(error, -ENOMEM, "cannot take over a mount");
	*mount = (struct mount){ .tenant = tenant, .client = -1, .is_inherited = true };
	*task = (struct task){ recovery, .mount = mount };
	err = read_mount(mount, number, error);
	if (err)
		return err;
	disconnect_ring(mount);
	fd = mount_item_get_fd(mount, ITEM_CONNECTION);
	if (fd < 0 && fd != -ENOENT)
		return error_errno(error, fd, "cannot take over a mount");
	task->is_connected = fd >= 0 && !poll(&(struct pollfd){ .fd = fd }, 1, 0);
	recovery->unserved += task->is_connected;
	if (task->is_connected && mount->options.volume.path)
		recovery->closed_volumes[mount->options.volume.ceph]++;

	guard(&tenant->lock);
	mount_set_state(mount, task->is_connected ? MOUNT_RECOVERING : MOUNT_ENDED);
	tenant->mount_count++;
	return 0;
}

int recover_start(struct tenant *tenant, struct error *error)
{
	autofree struct recovery *recovery = calloc(1, sizeof(*recovery));
	autofree uint64_t *numbers = NULL;
	ssize_t count = recovery ? keeper_list(&tenant->keeper, ITEM_MOUNT, &numbers) : -ENOMEM;
	pthread_t thread;
	int err = 0;

	if (count < 0)
		return error_errno(error, (int)count, "cannot take over");
	recovery->tenant = tenant;
	for (ssize_t i = 0; !err && i < count; i++)
		err = admit(recovery, numbers[i], error);
	if (err)
		return err;
	ledger_drop_unopened(tenant->ledger);
	log_info("taking over %zd mounts", count);
	err = pthread_create(&thread, NULL, recover_all, recovery);
	if (err)
		return error_errno(error, -err, "cannot take over");
	recovery = NULL;
	pthread_detach(thread);
	return 0;
}

/* Callers wait at the socket meanwhile, and so seldom see a mount that is recovering. */
void recover_finish(struct tenant *tenant)
{
	struct timespec deadline = deadline_after(USUAL_MS);

	enter_phase(tenant, RECOVERY_REOPENING);
	guard(&tenant->lock);
	while (tenant->recovery == RECOVERY_REOPENING && tenant_wait(tenant, deadline))
		;
}
