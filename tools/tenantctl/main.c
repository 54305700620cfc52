// SPDX-License-Identifier: Apache-2.0
/* tenantctl: inspect and control tenants' daemons. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/array.h"
#include "base/cleanup.h"
#include "base/message.h"
#include "base/mounts.h"
#include "base/rundir.h"
#include "print.h"

#define REPORT_SECONDS 20
#define EXIT_SECONDS 10
#define autojson cleanup(json_decrefp)

static const char usage[] =
	"usage: tenantctl status [--json] [TENANT]   its process, mounts and features\n"
	"       tenantctl stats [--json] [TENANT]    its requests and bytes so far\n"
	"       tenantctl sync TENANT                wait until the stores hold every change\n"
	"       tenantctl stop TENANT                unmount everything and end its daemon\n"
	"       tenantctl flatten MOUNTPOINT         give its upper layer the bytes that it borrows\n"
	"\n"
	"Without a TENANT, status and stats cover all that are running.\n";

static int fetch(const char *tenant, enum message_kind kind, json_t **report, struct error *error)
{
	const struct timeval patience = { .tv_sec = REPORT_SECONDS };
	autoclose int socket = rundir_connect(tenant, error);
	cleanup(message_free) struct message reply = { 0 };
	int err;

	if (socket < 0)
		return socket;
	setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
	err = message_call(socket, &(struct message){ .kind = kind }, &reply, error);
	if (err)
		return err;
	*report = json_loads(reply.fields[0], 0, NULL);
	return *report ? 0 : error_set(error, -EPROTO, "the daemon's report is not JSON");
}

static int is_tenant(const struct dirent *entry)
{
	struct error ignored;

	return !rundir_check_name(entry->d_name, &ignored);
}

/* One tenant that fails does not hide the others. */
static int fetch_all(enum message_kind kind, json_t *reports, struct error *error)
{
	autofree struct dirent **entries = NULL;
	char path[PATH_MAX];
	int count, result = rundir_path(NULL, path, error);

	if (result)
		return result;
	count = scandir(path, &entries, is_tenant, alphasort);
	if (count < 0 && errno != ENOENT)
		return error_errno(error, -errno, "%s", path);
	for (int i = 0; i < count; i++) {
		json_t *report = NULL;
		struct error cause;
		int err = fetch(entries[i]->d_name, kind, &report, &cause);

		if (!err)
			json_array_append_new(reports, report);
		else if (err != -ESRCH && err != -EOWNERDEAD && err != -ECONNRESET)
			result = error_set(error, err, "%s: %s", entries[i]->d_name, cause.text);
		free(entries[i]);
	}
	return result;
}

static int show(enum message_kind kind, const char *tenant, bool as_json, struct error *error)
{
	autojson json_t *reports = json_array();
	json_t *report = NULL;
	size_t index;
	int err = tenant ? fetch(tenant, kind, &report, error) : fetch_all(kind, reports, error);

	if (report)
		json_array_append_new(reports, report);
	if (err && !json_array_size(reports))
		return err;
	if (as_json) {
		json_dumpf(report ?: reports, stdout, JSON_INDENT(2));
		putchar('\n');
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

static dev_t device_of(json_t *mount)
{
	const char *number = json_string_value(json_object_get(mount, "device")) ?: "";
	char *rest;
	unsigned long high = strtoul(number, &rest, 10);

	return makedev(high, *rest ? strtoul(rest + 1, NULL, 10) : 0);
}

/* The daemon's mount namespace may not be this one. */
static int act_on_mounts(const char *tenant,
			 int (*action)(const dev_t *devices, size_t count, struct error *error),
			 struct error *error)
{
	autojson json_t *report = NULL;
	autofree dev_t *devices = NULL;
	int err = fetch(tenant, MESSAGE_STATUS, &report, error);
	size_t index, count = 0;
	json_t *mount;

	json_array_foreach(json_object_get(report, "mounts"), index, mount) {
		dev_t *device = array_push(&devices, &count);

		if (!device)
			return error_errno(error, -ENOMEM, "mounts");
		*device = device_of(mount);
	}
	return err ?: action(devices, count, error);
}

static int order(const char *tenant, enum message_kind kind, struct error *error)
{
	cleanup(message_free) struct message reply = { 0 };
	autoclose int socket = rundir_connect(tenant, error);
	autoclose int daemon = socket < 0 ? socket : rundir_peer_pidfd(socket);
	int err = socket < 0 ?
			  socket :
			  message_call(socket, &(struct message){ .kind = kind }, &reply, error);

	/* From another pid namespace there is no process to wait for. */
	if (!err && kind == MESSAGE_STOP && rundir_wait_exit(daemon, EXIT_SECONDS) == -ETIMEDOUT)
		return error_set(error, -ETIMEDOUT, "the daemon of tenant '%s' has not exited",
				 tenant);
	return err;
}

/* Whatever happens to the first half, the second is still worth doing. */
static int command(const char *tenant, enum message_kind kind, struct error *error)
{
	int err = act_on_mounts(tenant, kind == MESSAGE_SYNC ? mounts_push_pages : mounts_retire,
				error);

	return order(tenant, kind, error) ?: err;
}

/* The name points into @reports. NULL if no tenant has the mount. */
static const char *find_tenant(json_t *reports, dev_t device)
{
	json_t *report, *mount;
	size_t i, j;

	json_array_foreach(reports, i, report)
		json_array_foreach(json_object_get(report, "mounts"), j, mount)
			if (device_of(mount) == device)
				return json_string_value(json_object_get(report, "tenant"));
	return NULL;
}

static int flatten_device(const char *tenant, dev_t device, struct error *error)
{
	cleanup(message_free) struct message reply = { 0 };
	autoclose int socket = rundir_connect(tenant, error);
	char number[24];
	struct message request = { MESSAGE_FLATTEN, { number }, .field_count = 1 };
	int err;

	if (socket < 0)
		return socket;
	snprintf(number, sizeof(number), "%ju", (uintmax_t)device);
	err = message_call_watching(socket, &request, print_progress, &reply, error);
	print_progress_end();
	return err;
}

static int flatten(const char *mountpoint, struct error *error)
{
	autojson json_t *reports = json_array();
	const char *tenant;
	struct error cause;
	struct statx stx;
	dev_t device;
	int err;

	if (statx(AT_FDCWD, mountpoint, AT_STATX_DONT_SYNC, 0, &stx))
		return error_errno(error, -errno, "%s", mountpoint);
	device = makedev(stx.stx_dev_major, stx.stx_dev_minor);
	err = fetch_all(MESSAGE_STATUS, reports, error);
	tenant = find_tenant(reports, device);
	if (!tenant && err)
		return err;
	if (!tenant || (stx.stx_attributes_mask & ~stx.stx_attributes & STATX_ATTR_MOUNT_ROOT))
		return error_set(error, -EINVAL, "%s is not the mount point of a running tenant",
				 mountpoint);
	err = flatten_device(tenant, device, &cause);
	return err ? error_set(error, err, "%s: %s", mountpoint, cause.text) : 0;
}

static int run(int argc, char **argv, struct error *error)
{
	static const struct {
		const char *name;
		enum message_kind kind;
	} verbs[] = {
		{ "status", MESSAGE_STATUS },
		{ "stats", MESSAGE_STATS },
		{ "sync", MESSAGE_SYNC },
		{ "stop", MESSAGE_STOP },
	};
	const char *verb = NULL, *target = NULL;
	bool as_json = false;

	for (int i = 1; i < argc; i++) {
		if (!strcmp(argv[i], "--help") || !strcmp(argv[i], "-h"))
			return fputs(usage, stdout) < 0 ? error_errno(error, -errno, "output") : 0;
		if (!strcmp(argv[i], "--json"))
			as_json = true;
		else if (*argv[i] == '-' || target)
			return error_set(error, -EINVAL, "bad argument '%s'; see tenantctl --help",
					 argv[i]);
		else
			*(verb ? &target : &verb) = argv[i];
	}
	if (verb && !strcmp(verb, "flatten"))
		return target && !as_json ?
			       flatten(target, error) :
			       error_set(error, -EINVAL, "usage: tenantctl flatten MOUNTPOINT");
	if (target && rundir_check_name(target, error))
		return -EINVAL;
	for (size_t i = 0; verb && i < ARRAY_SIZE(verbs); i++) {
		if (strcmp(verb, verbs[i].name) != 0)
			continue;
		if (verbs[i].kind == MESSAGE_STATUS || verbs[i].kind == MESSAGE_STATS)
			return show(verbs[i].kind, target, as_json, error);
		if (!target || as_json)
			return error_set(error, -EINVAL, "usage: tenantctl %s TENANT", verb);
		return command(target, verbs[i].kind, error);
	}
	if (verb)
		return error_set(error, -EINVAL, "unknown command '%s'; see tenantctl --help",
				 verb);
	return error_set(error, -EINVAL, "expected a command; see tenantctl --help");
}

int main(int argc, char **argv)
{
	struct error error;
	int err = run(argc, argv, &error);

	if (fflush(stdout) && !err)
		err = error_errno(&error, -errno, "output");
	if (!err)
		return EXIT_SUCCESS;
	fprintf(stderr, "tenantctl: %s\n", error.text);
	return EXIT_FAILURE;
}
