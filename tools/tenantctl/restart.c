// SPDX-License-Identifier: Apache-2.0
#include "restart.h"

#include <errno.h>
#include <string.h>

#include "base/deadline.h"
#include "base/path.h"
#include "failover/keeper/protocol.h"
#include "fields.h"
#include "host/rundir.h"
#include "tenants.h"

#define RECOVER_MS 60000
#define POLL_US 20000

static int request_restart(const char *tenant, struct error *error)
{
	cleanup(message_free) struct message reply = { 0 };
	autoclose int socket = rundir_connect(tenant, error);
	char program[PATH_MAX];
	int err;

	if (socket < 0)
		return socket;
	err = path_of_sibling(DAEMON_PROGRAM, program);
	if (err)
		return error_errno(error, err, "cannot find tenantfsd");
	err = message_call(socket,
			   &(struct message){ MESSAGE_RESTART, { program }, .field_count = 1 },
			   &reply, error);
	if (err)
		return err;
	/* The daemon now exits. It sends a second reply only if it has to stay. */
	message_free(&reply);
	err = message_await_reply(socket, &reply, error);
	return err == -ECONNRESET ? 0 : err;
}

/* A mount in @state that the report @unless_in, which may be NULL, does not show just so. */
static json_t *find_mount(json_t *report, const char *state, json_t *unless_in)
{
	json_t *mount, *earlier;
	size_t index, other;

	json_array_foreach(json_object_get(report, "mounts"), index, mount) {
		bool is_new = !strcmp(text_of(mount, "state"), state);

		json_array_foreach(json_object_get(unless_in, "mounts"), other, earlier)
			is_new &= !json_equal(mount, earlier);
		if (is_new)
			return mount;
	}
	return NULL;
}

static int await_successor(const char *tenant, json_t *before, struct error *error)
{
	struct timespec deadline = deadline_after(RECOVER_MS);

	for (;; usleep(POLL_US)) {
		autojson json_t *report = NULL;
		int err = tenants_fetch(tenant, MESSAGE_STATUS, &report, error);
		json_t *mount = err ? NULL : find_mount(report, "recovering", NULL);

		if (mount && !deadline_passed(deadline))
			continue;
		if (!mount)
			mount = find_mount(report, "failed", before);
		if (!mount)
			return err;
		return error_set(error, -EIO, "%s is %s: %s", text_of(mount, "mountpoint"),
				 text_of(mount, "state"), text_of(mount, "cause"));
	}
}

int restart_run(const char *tenant, struct error *error)
{
	autojson json_t *before = NULL;
	int err = tenants_fetch(tenant, MESSAGE_STATUS, &before, error) ?:
			  request_restart(tenant, error);

	return err ?: await_successor(tenant, before, error);
}
