// SPDX-License-Identifier: Apache-2.0
#include "tenant/tenant.h"

#include <errno.h>
#include <string.h>

#include "base/array.h"
#include "base/log.h"
#include "base/path.h"
#include "host/rundir.h"

int tenant_init(struct tenant *tenant, const char *name, const char *cgroup, struct error *error)
{
	*tenant = (struct tenant){ .name = name,
				   .run_fd = -1,
				   .lock = PTHREAD_MUTEX_INITIALIZER,
				   .changed = PTHREAD_COND_INITIALIZER,
				   .recovery = RECOVERY_DONE };
	TAILQ_INIT(&tenant->mounts);
	keeper_init(&tenant->keeper, name, cgroup, tenant->cgroup.origin);
	return rundir_check_name(name, error) ?: rundir_path(name, tenant->run_path, error);
}

void tenant_await_recovery(struct tenant *tenant, enum recovery_phase phase)
{
	guard(&tenant->lock);
	while (tenant->recovery < phase)
		pthread_cond_wait(&tenant->changed, &tenant->lock);
}

_Atomic uint64_t *tenant_losses(struct tenant *tenant)
{
	return tenant->ledger ? ledger_losses(tenant->ledger) : &tenant->losses;
}

void tenant_note_loss(struct tenant *tenant, const struct error *loss)
{
	guard(&tenant->lock);
	tenant->lost = *loss;
	log_error("%s", loss->text);
	++*tenant_losses(tenant);
}

int tenant_get_client(struct tenant *tenant, const struct message *request,
		      const struct options *options, size_t layer, struct timespec deadline,
		      struct cephfs **out, const char **below, struct error *error)
{
	const struct cephfs_identity identity = {
		.conf = request->fields[PREPARE_CEPH_CONF],
		.id = options->ceph_id ?: "",
		.keyring = request->fields[PREPARE_CEPH_KEYRING],
		.fs = options->ceph_fs ?: "",
		.args = request->fields[PREPARE_CEPH_ARGS],
	};

	return cluster_get(&tenant->cluster, &identity, options_layer(options, layer)->path,
			   deadline, out, below, error);
}

bool tenant_wait(struct tenant *tenant, struct timespec deadline)
{
	return !pthread_cond_clockwait(&tenant->changed, &tenant->lock, CLOCK_MONOTONIC, &deadline);
}

int tenant_check_running(const struct tenant *tenant, struct error *error)
{
	if (tenant->stopping)
		return error_set(error, -ESHUTDOWN, "the tenant's daemon is stopping");
	return 0;
}

void tenant_note_served(struct tenant *tenant)
{
	if (!tenant->has_served)
		path_replace(tenant->run_fd, TENANT_SERVED_FILE, "", 0);
	tenant->has_served = true;
}

void tenant_note_disconnected(struct tenant *tenant, const char *mountpoint)
{
	autofree char *copy = strdup(mountpoint);
	char **slot = copy ? array_push(&tenant->disconnected, &tenant->disconnected_count) : NULL;

	if (slot)
		*slot = take(&copy);
}

void tenant_forget_disconnected(struct tenant *tenant, const char *mountpoint)
{
	for (size_t i = tenant->disconnected_count; i--;) {
		if (mountpoint && strcmp(tenant->disconnected[i], mountpoint) != 0)
			continue;
		free(tenant->disconnected[i]);
		tenant->disconnected[i] = tenant->disconnected[--tenant->disconnected_count];
	}
	if (!tenant->disconnected_count)
		free(take(&tenant->disconnected));
}
