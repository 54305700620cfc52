// SPDX-License-Identifier: Apache-2.0
#include "tenants.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/rundir.h"
#include "print.h"

#define REPORT_SECONDS 20

int tenants_fetch(const char *tenant, enum message_kind kind, json_t **report, struct error *error)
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
int tenants_fetch_all(enum message_kind kind, json_t *reports, struct error *error)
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
		int err = tenants_fetch(entries[i]->d_name, kind, &report, &cause);

		if (!err)
			json_array_append_new(reports, report);
		else if (err != -ESRCH && err != -EOWNERDEAD && err != -ECONNRESET)
			result = error_set(error, err, "%s: %s", entries[i]->d_name, cause.text);
		free(entries[i]);
	}
	return result;
}

dev_t tenants_device(json_t *mount)
{
	const char *number = json_string_value(json_object_get(mount, "device")) ?: "";
	char *rest;
	unsigned long high = strtoul(number, &rest, 10);

	return makedev(high, *rest ? strtoul(rest + 1, NULL, 10) : 0);
}

/* The name points into @reports. NULL if no tenant has the mount. */
static const char *find_tenant(json_t *reports, dev_t device)
{
	json_t *report, *mount;
	size_t i, j;

	json_array_foreach(reports, i, report)
		json_array_foreach(json_object_get(report, "mounts"), j, mount)
			if (tenants_device(mount) == device)
				return json_string_value(json_object_get(report, "tenant"));
	return NULL;
}

static int call(const char *tenant, dev_t device, enum message_kind kind, const char *paths,
		struct error *error)
{
	cleanup(message_free) struct message reply = { 0 };
	autoclose int socket = rundir_connect(tenant, error);
	char number[24];
	struct message request = { kind, { number, paths }, .field_count = paths ? 2 : 1 };
	int err;

	if (socket < 0)
		return socket;
	snprintf(number, sizeof(number), "%ju", (uintmax_t)device);
	err = message_call_watching(socket, &request, print_progress, &reply, error);
	print_progress_end();
	return err;
}

int tenants_run_job(const char *mountpoint, const char *label, enum message_kind kind,
		    const char *paths, struct error *error)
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
	err = tenants_fetch_all(MESSAGE_STATUS, reports, error);
	tenant = find_tenant(reports, device);
	if (!tenant && err)
		return err;
	if (!tenant || (stx.stx_attributes_mask & ~stx.stx_attributes & STATX_ATTR_MOUNT_ROOT))
		return error_set(error, -EINVAL, "%s is not the mount point of a running tenant",
				 mountpoint);
	err = call(tenant, device, kind, paths, &cause);
	return err ? error_set(error, err, "%s: %s", label, cause.text) : 0;
}
