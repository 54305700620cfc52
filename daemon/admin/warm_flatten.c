// SPDX-License-Identifier: Apache-2.0
/* Long jobs on one mount, for a client that watches their progress and may hang up. */
#include "admin/commands.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>

#include "base/deadline.h"
#include "image/warm.h"
#include "tenant/mount/teardown.h"

#define REPORT_MS 500

struct reporter {
	struct progress progress;
	struct mount *mount;
	int socket;
	struct timespec next;
};

static int send_progress(const struct reporter *reporter)
{
	const struct progress *progress = &reporter->progress;
	const uint64_t counts[PROGRESS_FIELDS] = {
		[PROGRESS_FILES_DONE] = progress->files_done,
		[PROGRESS_FILES] = progress->files,
		[PROGRESS_BYTES_DONE] = progress->bytes_done,
		[PROGRESS_BYTES] = progress->bytes,
	};
	struct message message = { .kind = MESSAGE_PROGRESS, .field_count = PROGRESS_FIELDS };
	char texts[PROGRESS_FIELDS][24];

	for (size_t i = 0; i < PROGRESS_FIELDS; i++) {
		snprintf(texts[i], sizeof(texts[i]), "%ju", (uintmax_t)counts[i]);
		message.fields[i] = texts[i];
	}
	return message_send(reporter->socket, &message);
}

static bool is_served(const struct mount *mount)
{
	guard(&mount->tenant->lock);
	return mount->state == MOUNT_SERVED;
}

static int report(struct progress *progress)
{
	struct reporter *reporter = container_of(progress, struct reporter, progress);

	if (!is_served(reporter->mount) || poll(&(struct pollfd){ .fd = reporter->socket }, 1, 0))
		return -ECANCELED;
	if (!progress->files || !deadline_passed(reporter->next))
		return 0;
	reporter->next = deadline_after(REPORT_MS);
	return send_progress(reporter);
}

static int warm(struct mount *mount, const char *paths, struct progress *progress,
		struct error *error)
{
	const struct warm_request request = { paths, cache_usage(mount->tenant->cache).limit };

	return warm_image(mount->image, &request, progress, error);
}

int warm_flatten_run(struct tenant *tenant, const struct message *request, int socket,
		     struct error *error)
{
	struct reporter reporter = { .progress.report = report, .socket = socket };
	bool warms = request->kind == MESSAGE_WARM;
	dev_t device;
	int err;

	if (request->field_count != (warms ? 2 : 1))
		return error_set(error, -EPROTO, "malformed request");
	device = strtoull(request->fields[0], NULL, 10);
	mount_notice_unmounts(tenant);
	do
		reporter.mount = mount_next_served(tenant, reporter.mount);
	while (reporter.mount && reporter.mount->device != device);
	if (!reporter.mount)
		return error_set(error, -ENOENT, "it is not mounted");
	if (!reporter.mount->fs)
		err = error_set(error, -EINVAL, "it is a volume, which has no image");
	else if (warms)
		err = warm(reporter.mount, request->fields[1], &reporter.progress, error);
	else
		err = union_flatten(reporter.mount->fs, &reporter.progress, error);
	if ((err == -ECANCELED || err == -EINTR) && !is_served(reporter.mount))
		error_set(error, err, "it was unmounted meanwhile");
	mount_put(reporter.mount);
	if (!err || reporter.progress.files)
		send_progress(&reporter);
	return err;
}
