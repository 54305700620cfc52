// SPDX-License-Identifier: Apache-2.0
/* tenantctl export: the tenant's daemon reads the layer, and this writes the archive. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "command.h"
#include "host/rundir.h"
#include "pack.h"

#define EXIT_SECONDS 6

struct word {
	const char *text;
	enum compression compression;
};

struct plan {
	const struct request *request;
	const char *path;
	enum compression compression;
};

/* The archive's name until it is whole, or empty. A signal's handler reads it. */
static char draft[PATH_MAX];

static int choose_compression(struct plan *plan, const char *choice, struct error *error)
{
	static const struct word words[] = {
		{ "none", COMPRESS_NONE }, { "gzip", COMPRESS_GZIP }, { "zstd", COMPRESS_ZSTD },
		{ ".gz", COMPRESS_GZIP },  { ".tgz", COMPRESS_GZIP }, { ".zst", COMPRESS_ZSTD },
	};
	const char *wanted = choice ?: strrchr(plan->path, '.') ?: "";

	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		if (!strcmp(wanted, words[i].text)) {
			plan->compression = words[i].compression;
			return 0;
		}
	}
	if (!choice)
		return 0;
	return error_set(error, -EINVAL, "--compress takes none, gzip or zstd, not '%s'", choice);
}

static void end_by_signal(int number)
{
	unlink(draft);
	raise(number);
}

static int open_draft(const char *path)
{
	static const int signals[] = { SIGHUP, SIGINT, SIGTERM };
	const struct sigaction action = { .sa_handler = end_by_signal, .sa_flags = SA_RESETHAND };
	int fd;

	if (snprintf(draft, sizeof(draft), "%s.%d.part", path, getpid()) >= PATH_MAX)
		fd = -ENAMETOOLONG;
	/* A layer may hold what only root could read. */
	else if ((fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)) < 0)
		fd = -errno;
	if (fd < 0)
		*draft = 0;
	for (size_t i = 0; fd >= 0 && i < ARRAY_SIZE(signals); i++)
		if (signal(signals[i], SIG_IGN) != SIG_IGN)
			sigaction(signals[i], &action, NULL);
	return fd;
}

/* A pipe, a device or a link is written as it is. Any other file appears once it is whole. */
static int open_output(const char *path, struct error *error)
{
	struct stat st;
	int fd;

	if (!strcmp(path, "-") && isatty(STDOUT_FILENO))
		return error_set(error, -EINVAL, "the output is a terminal; name a file");
	if (!strcmp(path, "-"))
		fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
	else if (!lstat(path, &st) && !S_ISREG(st.st_mode))
		fd = open(path, O_WRONLY | O_TRUNC | O_CLOEXEC);
	else if ((fd = open_draft(path)) < 0)
		errno = -fd;
	return fd < 0 ? error_errno(error, -errno, "cannot write %s", path) : fd;
}

/* So that the layer is free, and an idle daemon gone, by the time that the command ends. */
static void await_daemon(int socket, int daemon, const struct message *reply)
{
	char bytes[4096];

	if (reply->kind == MESSAGE_LAST_OK || reply->kind == MESSAGE_LAST_ERROR) {
		rundir_wait_exit(daemon, EXIT_SECONDS);
		return;
	}
	shutdown(socket, SHUT_WR);
	while (read(socket, bytes, sizeof(bytes)) > 0)
		;
}

static int export_to(const struct plan *plan, int fd, struct error *error)
{
	cleanup(message_free) struct message reply = { 0 };
	autoclose int socket = request_send(plan->request, &reply, error);
	autoclose int daemon = socket < 0 ? socket : rundir_peer_pidfd(socket);
	int err;

	if (socket < 0)
		return socket;
	err = pack_layer(socket, fd, plan->path, plan->compression, &reply, error);
	await_daemon(socket, daemon, &reply);
	return err;
}

int export_layer(struct command *command, struct error *error)
{
	struct plan plan = { &command->request, .path = command->operands[0] };
	autoclose int fd = -1;
	int err = choose_compression(&plan, command->compression, error);

	err = err ?: request_make(&command->request, MESSAGE_EXPORT, "", error);
	if (err)
		return err;
	if (!command->request.options.upper.path)
		return error_set(error, -EINVAL,
				 "nothing to export: the options need upperdir and workdir");
	fd = open_output(plan.path, error);
	err = fd < 0 ? fd : export_to(&plan, fd, error);
	if (!err && *draft && (fsync(fd) || rename(draft, plan.path)))
		err = error_errno(error, -errno, "cannot write %s", plan.path);
	if (err && *draft)
		unlink(draft);
	return err;
}
