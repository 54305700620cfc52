// SPDX-License-Identifier: Apache-2.0
/* Each mount has a thread for this, so that one which waits for Ceph holds up no other. */
#include "tenant/mount/recover.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

#include "base/array.h"
#include "base/deadline.h"
#include "base/log.h"
#include "base/throttle.h"
#include "tenant/mount/items.h"
#include "failover/keeper/items.h"
#include "volume/volume.h"

#define RETRY_MS 1000
#define USUAL_MS 2000
#define SIBLINGS_MS 10000

struct patient {
	struct recovery *recovery;
	struct mount *mount;
	bool is_connected, has_thread;
	pthread_t thread;
};

struct recovery {
	struct tenant *tenant;
	struct patient *patients;
	size_t count;
	unsigned int closed_volumes[2]; /* tenant.lock; local and remote ones that are connected */
};

static const char *mountpoint_of(const struct mount *mount)
{
	return mount->request.fields[PREPARE_MOUNTPOINT];
}

/* Returns a copy of the item's descriptor. */
static int get_fd(struct mount *mount, const char *prefix)
{
	cleanup(message_free) struct message item = { 0 };
	int err = keeper_get(&mount->tenant->failover.keeper,
			     item_name(prefix, section_number(mount->section)).text, &item);

	return err ?: item.fd_count ? take_fd(item.fds) : -EPROTO;
}

/* False once the tenant is stopping. */
static bool await_retry(struct mount *mount, const struct error *obstacle)
{
	struct timespec deadline = deadline_after(RETRY_MS);
	struct tenant *tenant = mount->tenant;

	guard(&tenant->lock);
	if (strcmp(mount->obstacle.text, obstacle->text) != 0)
		log_warning("%s is waiting: %s", mountpoint_of(mount), obstacle->text);
	mount->obstacle = *obstacle;
	while (!tenant->stopping &&
	       !pthread_cond_clockwait(&tenant->changed, &tenant->lock, CLOCK_MONOTONIC, &deadline))
		;
	return !tenant->stopping;
}

static void await_tenant(struct tenant *tenant)
{
	guard(&tenant->lock);
	while (tenant->failover.is_opening)
		pthread_cond_wait(&tenant->changed, &tenant->lock);
}

/* A refused key may yet be mended, like a cluster, and giving up would lose the journal. */
static int reopen(struct mount *mount, struct error *error)
{
	int err = mount->cell->has_failed ? error_set(error, -EIO, "%s", mount->cell->cause) : 0;

	while (!mount->cell->has_failed && (err = mount_connect(mount, error)) &&
	       await_retry(mount, error))
		;
	await_tenant(mount->tenant);
	return err ?: mount_reopen(mount, error);
}

/* Until now BPF has answered from the predecessor's maps, which no change could make stale. */
static void end_link(struct mount *mount)
{
	int fd = get_fd(mount, ITEM_LINK);

	mount_item_drop(mount, ITEM_LINK);
	if (fd >= 0)
		fusebpf_end_link(fd);
}

static void note_loss(struct mount *mount, const struct error *cause)
{
	struct tenant *tenant = mount->tenant;

	if (mount->cell->has_failed)
		return;
	guard(&tenant->lock);
	error_set(&tenant->lost, 0,
		  "cannot recover %.300s, so changes that were not synced may be lost: %.500s",
		  mountpoint_of(mount), cause->text);
	log_error("%s", tenant->lost.text);
	++*failover_losses(&tenant->failover);
}

/* Two mounts may share a directory, and neither may take a lock that the other has yet to retake. */
static void await_siblings(struct patient *patient)
{
	const struct layer_spec *volume = &patient->mount->options.volume;
	unsigned int *closed = &patient->recovery->closed_volumes[volume->ceph];
	struct timespec deadline = deadline_after(SIBLINGS_MS);
	struct tenant *tenant = patient->mount->tenant;

	if (!volume->path || !patient->is_connected)
		return;
	guard(&tenant->lock);
	if (!--*closed)
		pthread_cond_broadcast(&tenant->changed);
	while (*closed &&
	       !pthread_cond_clockwait(&tenant->changed, &tenant->lock, CLOCK_MONOTONIC, &deadline))
		;
}

/*
 * The kernel and the ledger may know of names that the store has lost, and nothing tells which. So the
 * mount fails, as a local filesystem does when its journal is aborted. What the journal has is kept.
 */
static int salvage(struct mount *mount, struct error *error)
{
	mount_resume(mount, -1, error);
	return error_set(
		error, -EIO,
		"a metadata server restarted before it had journalled the latest changes, and the daemon could not send them again");
}

static void *recover(void *argument)
{
	struct patient *patient = argument;
	struct mount *mount = patient->mount;
	const struct cephfs_unsafe *unsafe = &mount->cell->unsafe;
	/* A mount that has ended with an empty journal has only its unsafe changes to lose. */
	bool may_lose = patient->is_connected || section_has(mount->section, CELL_SEGMENT);
	struct error error;
	int err, fd = -1;

	throttle_enter(&throttle_exempt);
	err = reopen(mount, &error);
	await_siblings(patient);
	end_link(mount);
	if (!err && unsafe->may_be_lost)
		err = salvage(mount, &error);
	if (!err && patient->is_connected && (fd = get_fd(mount, ITEM_CONNECTION)) < 0)
		err = error_errno(&error, fd, "cannot get its connection");
	err = err ?: mount_resume(mount, fd, &error);
	if (err && (may_lose || unsafe->may_be_lost))
		note_loss(mount, &error);
	if (patient->is_connected &&
	    (!err || !mount_fail(mount, get_fd(mount, ITEM_CONNECTION), error.text)))
		mount_publish(mount);
	else
		mount_discard(mount);
	return NULL;
}

static void recover_some(struct recovery *recovery, bool connected)
{
	for (size_t i = 0; i < recovery->count; i++) {
		struct patient *patient = &recovery->patients[i];

		if (patient->is_connected != connected)
			continue;
		patient->has_thread = !pthread_create(&patient->thread, NULL, recover, patient);
		if (!patient->has_thread)
			recover(patient);
	}
	for (size_t i = 0; i < recovery->count; i++)
		if (recovery->patients[i].is_connected == connected &&
		    recovery->patients[i].has_thread)
			pthread_join(recovery->patients[i].thread, NULL);
}

static void admit_new_mounts(struct tenant *tenant)
{
	guard(&tenant->lock);
	tenant->failover.is_recovering = false;
	pthread_cond_broadcast(&tenant->changed);
}

static void *recover_all(void *argument)
{
	autofree struct recovery *recovery = argument;
	struct tenant *tenant = recovery->tenant;

	/* One that was being taken down may have passed its layers on to one of the others. */
	recover_some(recovery, true);
	recover_some(recovery, false);
	free(recovery->patients);
	await_tenant(tenant);
	admit_new_mounts(tenant);
	periodic_wake(&tenant->saver);
	for (struct mount *mount = NULL; (mount = mount_next_served(tenant, mount));)
		session_catch_up(mount->session);
	keeper_arm(&tenant->failover.keeper);
	if (tenant->fb)
		fusebpf_drop_legacy(tenant->fb);

	guard(&tenant->lock);
	tenant->failover.is_settling = false;
	pthread_cond_broadcast(&tenant->changed);
	return NULL;
}

static int read_mount(struct mount *mount, uint64_t number, struct error *error)
{
	struct failover *failover = &mount->tenant->failover;
	struct message *request = &mount->request;
	int err =
		section_open(failover->ledger, number, &mount->section) ?:
			keeper_get(&failover->keeper, item_name(ITEM_MOUNT, number).text, request);

	mount->cell = section_inherit(mount->section, CELL_MOUNT);
	mount->numbers = section_inherit(mount->section, CELL_IMAGE);
	if (err || !mount->cell || request->field_count != 1 + PREPARE_FIELDS)
		return error_errno(error, err ?: -EPROTO, "cannot take over a mount");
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
 * The kernel sends no request of a ring again, so its callers get errors, and before anything can wait
 * for Ceph. The mount is then as one that was being taken down, and its journal is replayed.
 */
static void disconnect_ring(struct mount *mount)
{
	cleanup(message_free) struct message item = { 0 };
	struct tenant *tenant = mount->tenant;
	bool is_mounted =
		!keeper_get(&tenant->failover.keeper,
			    item_name(ITEM_RING, section_number(mount->section)).text, &item) &&
		item.fd_count && !poll(&(struct pollfd){ .fd = item.fds[0] }, 1, 0);

	item_abort_connection(&item);
	mount_item_drop(mount, ITEM_RING);
	if (!is_mounted)
		return;
	log_error("%s is disconnected, since a mount with io_uring does not outlive its daemon",
		  mountpoint_of(mount));
	guard(&tenant->lock);
	failover_note_disconnected(&tenant->failover, mountpoint_of(mount));
}

/* A failure ends this daemon, and leaves everything to the next. */
static int admit(struct recovery *recovery, uint64_t number, struct error *error)
{
	struct patient *patient = array_push(&recovery->patients, &recovery->count);
	struct tenant *tenant = recovery->tenant;
	struct pollfd ended = { 0 };
	autoclose int fd = -1;
	struct mount *mount;
	int err;

	mount = patient ? (patient->mount = malloc(sizeof(*mount))) : NULL;
	if (!mount)
		return error_errno(error, -ENOMEM, "cannot take over a mount");
	*mount =
		(struct mount){ .tenant = tenant, .is_inherited = true, .state = MOUNT_RECOVERING };
	err = read_mount(mount, number, error);
	if (err)
		return err;
	disconnect_ring(mount);
	ended.fd = fd = get_fd(mount, ITEM_CONNECTION);
	if (fd < 0 && fd != -ENOENT)
		return error_errno(error, fd, "cannot take over a mount");
	patient->is_connected = fd >= 0 && !poll(&ended, 1, 0);
	patient->recovery = recovery;
	if (patient->is_connected && mount->options.volume.path)
		recovery->closed_volumes[mount->options.volume.ceph]++;

	guard(&tenant->lock);
	mount->state = patient->is_connected ? MOUNT_RECOVERING : MOUNT_ENDED;
	TAILQ_INSERT_TAIL(&tenant->mounts, mount, link);
	tenant->mount_count++;
	return 0;
}

/* Callers wait at the socket meanwhile, and so seldom see a mount that is recovering. */
static void await_mounts(struct tenant *tenant)
{
	struct timespec deadline = deadline_after(USUAL_MS);

	guard(&tenant->lock);
	tenant->failover.is_opening = false;
	pthread_cond_broadcast(&tenant->changed);
	while (tenant->failover.is_recovering &&
	       !pthread_cond_clockwait(&tenant->changed, &tenant->lock, CLOCK_MONOTONIC, &deadline))
		;
}

int recover_start(struct tenant *tenant, struct error *error)
{
	autofree struct recovery *recovery = calloc(1, sizeof(*recovery));
	autofree uint64_t *numbers = NULL;
	ssize_t count =
		recovery ? keeper_list(&tenant->failover.keeper, ITEM_MOUNT, &numbers) : -ENOMEM;
	pthread_t thread;
	int err = 0;

	if (count < 0)
		return error_errno(error, (int)count, "cannot take over");
	recovery->tenant = tenant;
	tenant->failover.is_opening = true;
	for (ssize_t i = 0; !err && i < count; i++)
		err = admit(recovery, numbers[i], error);
	if (err)
		return err;
	ledger_drop_unopened(tenant->failover.ledger);
	log_info("taking over %zd mounts", count);
	err = pthread_create(&thread, NULL, recover_all, recovery);
	if (err)
		return error_errno(error, -err, "cannot take over");
	recovery = NULL;
	pthread_detach(thread);
	return 0;
}

void recover_go_on(struct tenant *tenant)
{
	await_mounts(tenant);
	accounts_catch_up(tenant);
}
