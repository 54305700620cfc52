// SPDX-License-Identifier: Apache-2.0
#include "control/flatten.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>

#include "base/deadline.h"
#include "control/mount.h"

#define REPORT_MS 500

struct reporter {
	struct union_progress progress;
	struct mount *mount;
	int socket;
	struct timespec next;
};

static int send_progress(const struct reporter *reporter)
{
	const struct union_progress *progress = &reporter->progress;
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

static int report(struct union_progress *progress)
{
	struct reporter *reporter = container_of(progress, struct reporter, progress);

	if (!is_served(reporter->mount) || poll(&(struct pollfd){ .fd = reporter->socket }, 1, 0))
		return -ECANCELED;
	if (!progress->files || !deadline_passed(reporter->next))
		return 0;
	reporter->next = deadline_after(REPORT_MS);
	return send_progress(reporter);
}

int flatten_mount(struct tenant *tenant, dev_t device, int socket, struct error *error)
{
	struct reporter reporter = { .progress.report = report, .socket = socket };
	int err;

	mount_notice_unmounts(tenant);
	do
		reporter.mount = mount_next_served(tenant, reporter.mount);
	while (reporter.mount && reporter.mount->device != device);
	if (!reporter.mount)
		return error_set(error, -ENOENT, "it is not mounted");
	err = union_flatten(reporter.mount->fs, &reporter.progress, error);
	if (err == -ECANCELED && !is_served(reporter.mount))
		error_set(error, err, "it was unmounted meanwhile");
	mount_put(reporter.mount);
	if (!err || reporter.progress.files)
		send_progress(&reporter);
	return err;
}
