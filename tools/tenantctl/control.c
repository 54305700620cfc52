// SPDX-License-Identifier: Apache-2.0
#include "control.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "arguments.h"
#include "base/array.h"
#include "base/cleanup.h"
#include "client/spawn.h"
#include "fields.h"
#include "host/write_back.h"
#include "host/rundir.h"
#include "metrics.h"
#include "print.h"
#include "proto/message.h"
#include "restart.h"
#include "tenants.h"

/* Closing takes the daemon up to 10 s of deadlines, besides the time to delete its cache. */
#define EXIT_SECONDS 30
#define OVERVIEW_MS 5000

struct arguments {
	const char *target; /* or NULL */
	bool as_json;
};

static int parse_arguments(int argc, char **argv, struct arguments *arguments, struct error *error)
{
	*arguments = (struct arguments){ 0 };
	for (int i = 1; i < argc; i++) {
		if (!strcmp(argv[i], "--json"))
			arguments->as_json = true;
		else if (*argv[i] == '-' || arguments->target)
			return bad_argument(argv[i], error);
		else
			arguments->target = argv[i];
	}
	return 0;
}

static int parse_any_tenant(int argc, char **argv, struct arguments *arguments, struct error *error)
{
	int err = parse_arguments(argc, argv, arguments, error);

	if (err || !arguments->target)
		return err;
	return rundir_check_name(arguments->target, error);
}

/* For the verbs that take one tenant and nothing else, which is then argv[1]. */
static int check_one_tenant(int argc, char **argv, struct error *error)
{
	struct arguments arguments;
	int err = parse_any_tenant(argc, argv, &arguments, error);

	if (!err && (!arguments.target || arguments.as_json))
		return error_set(error, -EINVAL, "usage: tenantctl %s TENANT", argv[0]);
	return err;
}

static int show(enum message_kind kind, const char *tenant, bool as_json, struct error *error)
{
	autojson json_t *reports = json_array();
	const struct survey survey = { kind, NULL, OVERVIEW_MS, 0, reports, NULL };
	json_t *report = NULL;
	size_t index;
	int err;

	if (tenant)
		err = tenants_fetch(tenant, kind, &report, error);
	else
		err = tenants_survey(&survey, error);
	if (report)
		json_array_append_new(reports, report);
	if (err && !json_array_size(reports))
		return err;
	if (as_json) {
		print_json(report ?: reports);
		return err;
	}
	if (!json_array_size(reports))
		puts("no tenant is running");
	json_array_foreach(reports, index, report) {
		if (index)
			putchar('\n');
		(kind == MESSAGE_STATUS ? print_status : print_stats)(report);
	}
	return err;
}

/* The daemon's mount namespace may not be this one. */
static int act_on_mounts(const json_t *report,
			 int (*action)(const dev_t *devices, size_t count, struct error *error),
			 struct error *error)
{
	autofree dev_t *devices = NULL;
	size_t index, count = 0;
	json_t *mount;

	json_array_foreach(json_object_get(report, "mounts"), index, mount) {
		dev_t *device = array_push(&devices, &count);

		if (!device)
			return error_errno(error, -ENOMEM, "mounts");
		*device = tenants_device(mount);
	}
	return action(devices, count, error);
}

/* @text may be NULL. */
static int send_request(const char *tenant, enum message_kind kind, const char *text,
			struct error *error)
{
	const struct message request = { kind, { text }, .field_count = !!text };
	cleanup(message_free) struct message reply = { 0 };
	autoclose int socket = rundir_connect(tenant, error);
	autoclose int daemon = socket < 0 ? socket : rundir_peer_pidfd(socket);
	int err = socket < 0 ? socket : message_call(socket, &request, &reply, error);
	bool is_ending = kind == MESSAGE_STOP && (!err || reply.kind == MESSAGE_ERROR);

	/* From another pid namespace there is no process to wait for. */
	if (is_ending && rundir_wait_exit(daemon, EXIT_SECONDS) == -ETIMEDOUT && !err)
		return error_set(error, -ETIMEDOUT, "the daemon of tenant '%s' has not exited",
				 tenant);
	return err;
}

/* A successor finishes the sync of a daemon that died, but the pages queued on a ring are gone. */
static int check_rings(const char *tenant, json_t *before, struct error *error)
{
	autojson json_t *after = NULL;
	json_t *mount;
	size_t index;

	json_array_foreach(json_object_get(before, "mounts"), index, mount) {
		int err;

		if (!flag_of(mount, "io_uring"))
			continue;
		err = tenants_fetch(tenant, MESSAGE_STATUS, &after, error);
		if (err || number_of(before, "restarts") == number_of(after, "restarts"))
			return err;
		return error_set(
			error, -EIO,
			"%.500s uses io_uring and its daemon died, so pages changed through a mapping may be lost",
			text_of(mount, "mountpoint"));
	}
	return 0;
}

/*
 * Act on the mounts from here, then tell the daemon. That is worth doing even if the first fails.
 */
static int sync_or_stop(const char *tenant, enum message_kind kind, struct error *error)
{
	autojson json_t *report = NULL;
	int err, last = -ECONNRESET;

	err = tenants_fetch(tenant, MESSAGE_STATUS, &report, error);
	if (!err)
		err = act_on_mounts(
			report, kind == MESSAGE_SYNC ? write_back_mounts : write_back_and_unmount,
			error);
	for (int tries = 0; last == -ECONNRESET && tries < TENANTS_TRIES; tries++)
		last = send_request(tenant, kind, NULL, error);
	err = last ?: err;
	if (err || kind != MESSAGE_SYNC)
		return err;
	return check_rings(tenant, report, error);
}

static bool has_run_dir(const char *tenant)
{
	char path[PATH_MAX];

	return !rundir_path(tenant, path, &(struct error){ "" }) && !access(path, F_OK);
}

static bool means_no_daemon(int err)
{
	return err == -ESRCH || err == -EOWNERDEAD;
}

/* The daemon and its keeper may be killed at any moment, even after the reply. */
static int stop(const char *tenant, struct error *error)
{
	int err = send_request(tenant, MESSAGE_LIFT, NULL, error);

	if (means_no_daemon(err))
		return has_run_dir(tenant) ? spawn_reclaimer(tenant, error) : err;
	err = sync_or_stop(tenant, MESSAGE_STOP, error);
	if (err && !means_no_daemon(err))
		return err;
	if (has_run_dir(tenant) && spawn_reclaimer(tenant, error))
		return -ECHILD;
	if (err)
		return error_set(
			error, err,
			"tenant '%s' ended before it could answer, so changes that were not synced may be lost",
			tenant);
	return 0;
}

int control_change(const char *tenant, const char *changes, struct error *error)
{
	return send_request(tenant, MESSAGE_SET, changes, error);
}

int control_set(int argc, char **argv, struct error *error)
{
	autofree char *changes = NULL;
	size_t size = 1;
	char *end;

	if (argc < 3)
		return error_set(error, -EINVAL, "usage: tenantctl set TENANT KEY=VALUE...");
	if (rundir_check_name(argv[1], error))
		return -EINVAL;
	for (int i = 2; i < argc; i++) {
		if (!strchr(argv[i], '=') || strchr(argv[i], '\n'))
			return error_set(error, -EINVAL, "expected KEY=VALUE, not '%s'", argv[i]);
		size += strlen(argv[i]) + 1;
	}
	changes = end = malloc(size);
	if (!changes)
		return error_errno(error, -ENOMEM, "settings");
	for (int i = 2; i < argc; i++)
		end = stpcpy(stpcpy(end, argv[i]), "\n");
	return control_change(argv[1], changes, error);
}

int control_status(int argc, char **argv, struct error *error)
{
	struct arguments arguments;
	int err = parse_any_tenant(argc, argv, &arguments, error);

	return err ?: show(MESSAGE_STATUS, arguments.target, arguments.as_json, error);
}

int control_stats(int argc, char **argv, struct error *error)
{
	struct arguments arguments;
	int err = parse_any_tenant(argc, argv, &arguments, error);

	return err ?: show(MESSAGE_STATS, arguments.target, arguments.as_json, error);
}

int control_metrics(int argc, char **argv, struct error *error)
{
	struct arguments arguments;
	int err = parse_any_tenant(argc, argv, &arguments, error);

	if (!err && arguments.as_json)
		return error_set(error, -EINVAL, "usage: tenantctl metrics [TENANT]");
	return err ?: metrics_run(arguments.target, error);
}

int control_reload(int argc, char **argv, struct error *error)
{
	return check_one_tenant(argc, argv, error) ?:
		       send_request(argv[1], MESSAGE_RELOAD, NULL, error);
}

int control_sync(int argc, char **argv, struct error *error)
{
	return check_one_tenant(argc, argv, error) ?: sync_or_stop(argv[1], MESSAGE_SYNC, error);
}

int control_restart(int argc, char **argv, struct error *error)
{
	return check_one_tenant(argc, argv, error) ?: restart_run(argv[1], error);
}

int control_stop(int argc, char **argv, struct error *error)
{
	return check_one_tenant(argc, argv, error) ?: stop(argv[1], error);
}

int control_flatten(int argc, char **argv, struct error *error)
{
	struct arguments arguments;
	int err = parse_arguments(argc, argv, &arguments, error);

	if (!err && (!arguments.target || arguments.as_json))
		return error_set(error, -EINVAL, "usage: tenantctl flatten MOUNTPOINT");
	return err ?: tenants_run_job(argv[1], argv[1], MESSAGE_FLATTEN, NULL, error);
}
