// SPDX-License-Identifier: Apache-2.0
#include "tenants.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/deadline.h"
#include "host/rundir.h"
#include "print.h"

#define REPORT_MS 20000
#define POLL_MS 100

struct query {
	const char *tenant;
	json_t *report;
	int err;
	struct error cause;
};

/* Returns the socket. */
static int request_report(const char *tenant, enum message_kind kind, unsigned int milliseconds,
			  struct error *error)
{
	const struct timeval timeout = { milliseconds / 1000, milliseconds % 1000 * 1000L };
	autoclose int socket = rundir_connect(tenant, error);

	if (socket < 0)
		return socket;
	setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
	/* If the daemon has refused the caller and hung up, its reply says why. */
	message_send(socket, &(struct message){ .kind = kind });
	return take_fd(&socket);
}

static int read_report(int socket, json_t **report, struct error *error)
{
	cleanup(message_free) struct message reply = { 0 };
	int err = message_await_reply(socket, &reply, error);

	if (err)
		return err;
	*report = json_loads(reply.fields[0], 0, NULL);
	return *report ? 0 : error_set(error, -EPROTO, "the daemon's report is not JSON");
}

int tenants_fetch(const char *tenant, enum message_kind kind, json_t **report, struct error *error)
{
	int err = -ECONNRESET;

	/* The daemon may have died, and then its successor answers. */
	for (int tries = 0; err == -ECONNRESET && tries < TENANTS_TRIES; tries++) {
		autoclose int socket = request_report(tenant, kind, REPORT_MS, error);

		err = socket < 0 ? socket : read_report(socket, report, error);
	}
	return err;
}

static bool has_mount(json_t *report, dev_t device)
{
	json_t *mount;
	size_t index;

	json_array_foreach(json_object_get(report, "mounts"), index, mount)
		if (tenants_device(mount) == device)
			return true;
	return false;
}

static void collect_reports(const struct survey *survey, struct query *queries,
			    struct pollfd *sockets, size_t count)
{
	struct timespec deadline = deadline_after(survey->milliseconds);
	size_t waiting = 0;
	bool found = false;

	for (size_t i = 0; i < count; i++) {
		struct query *query = &queries[i];
		int fd = request_report(query->tenant, survey->kind, survey->milliseconds,
					&query->cause);

		sockets[i] = (struct pollfd){ .fd = fd, .events = POLLIN };
		if (fd < 0) {
			query->err = fd;
			continue;
		}
		/* Its report replaces this. */
		query->err = error_set(&query->cause, -ETIMEDOUT, "the daemon does not answer");
		waiting++;
	}
	while (waiting && !found) {
		/* Half a report may have used up the time, while whole ones arrived. */
		bool is_late = deadline_passed(deadline);

		if (poll(sockets, count, is_late ? 0 : POLL_MS) <= 0 && is_late)
			break;
		for (size_t i = 0; i < count; i++) {
			struct query *query = &queries[i];

			if (!sockets[i].revents)
				continue;
			query->err = read_report(sockets[i].fd, &query->report, &query->cause);
			close(take_fd(&sockets[i].fd));
			found |= survey->device && has_mount(query->report, survey->device);
			waiting--;
		}
	}
	for (size_t i = 0; i < count; i++)
		cleanup_close(&sockets[i].fd);
}

static int survey_named(const struct survey *survey, json_t *names, struct error *error)
{
	size_t count = json_array_size(names);
	autofree struct query *queries = calloc(count + 1, sizeof(*queries));
	autofree struct pollfd *sockets = calloc(count + 1, sizeof(*sockets));
	int result = 0;

	if (!queries || !sockets)
		return error_errno(error, -ENOMEM, "tenants");
	for (size_t i = 0; i < count; i++)
		queries[i].tenant = json_string_value(json_array_get(names, i));
	collect_reports(survey, queries, sockets, count);
	for (struct query *each = queries; each < queries + count; each++) {
		int err = each->err;
		bool has_left = err == -ESRCH || err == -EOWNERDEAD || err == -ECONNRESET;

		if (!err)
			json_array_append_new(survey->reports, each->report);
		/*
		 * One that has died keeps its directory, and is what a monitor most wants to see.
		 */
		else if (survey->silent && (err != -ESRCH || survey->only))
			json_array_append_new(survey->silent, json_string(each->tenant));
		if (err && (!has_left || survey->only))
			result = error_set(error, err, "%s: %s", each->tenant, each->cause.text);
	}
	return result;
}

static int is_tenant(const struct dirent *entry)
{
	struct error ignored;

	return !rundir_check_name(entry->d_name, &ignored);
}

static int list_tenants(json_t *names, struct error *error)
{
	autofree struct dirent **entries = NULL;
	char path[PATH_MAX];
	int count, err = rundir_path(NULL, path, error);

	if (err)
		return err;
	count = scandir(path, &entries, is_tenant, alphasort);
	if (count < 0 && errno != ENOENT)
		return error_errno(error, -errno, "%s", path);
	for (int i = 0; i < count; i++) {
		json_array_append_new(names, json_string(entries[i]->d_name));
		free(entries[i]);
	}
	return 0;
}

int tenants_survey(const struct survey *survey, struct error *error)
{
	autojson json_t *names = survey->only ? json_pack("[s]", survey->only) : json_array();
	int err = survey->only ? 0 : list_tenants(names, error);

	return err ?: survey_named(survey, names, error);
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
	json_t *report;
	size_t index;

	json_array_foreach(reports, index, report)
		if (has_mount(report, device))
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
	err = tenants_survey(
		&(struct survey){ MESSAGE_STATUS, NULL, REPORT_MS, device, reports, NULL }, error);
	tenant = find_tenant(reports, device);
	if (!tenant && err)
		return err;
	if (!tenant || (stx.stx_attributes_mask & ~stx.stx_attributes & STATX_ATTR_MOUNT_ROOT))
		return error_set(error, -EINVAL, "%s is not the mount point of a running tenant",
				 mountpoint);
	err = call(tenant, device, kind, paths, &cause);
	return err ? error_set(error, err, "%s: %s", label, cause.text) : 0;
}
