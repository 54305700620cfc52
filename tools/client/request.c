// SPDX-License-Identifier: Apache-2.0
#include "client/request.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/deadline.h"
#include "base/path.h"
#include "client/layers.h"
#include "client/spawn.h"
#include "client/userns.h"
#include "failover/keeper/protocol.h"
#include "host/rundir.h"

#define CONNECT_MS 25000
#define RETRY_US 20000
#define EXIT_SECONDS 6
#define MAX_DEATHS 8

void request_free(struct request *request)
{
	free(request->text);
	free(request->ceph_conf);
	free(request->ceph_keyring);
	options_free(&request->options);
	message_free(&request->message);
}

int request_add_options(struct request *request, const char *more, struct error *error)
{
	char *text;

	if (asprintf(&text, "%s%s%s", request->text ?: "", request->text ? "," : "", more) < 0)
		return error_errno(error, -ENOMEM, "options");
	free(request->text);
	request->text = text;
	return 0;
}

/* The daemon has another environment and another working directory. */
static char *resolve_setting(const char *option, const char *variable)
{
	const char *path = option ?: getenv(variable);

	return path && *path ? path_absolute(path) : strdup("");
}

int request_make(struct request *request, enum message_kind kind, const char *mountpoint,
		 struct error *error)
{
	int err = options_parse(request->text ?: "", &request->options, error);

	if (err)
		return err;
	request->ceph_conf = resolve_setting(request->options.ceph_conf, "CEPH_CONF");
	request->ceph_keyring = resolve_setting(request->options.ceph_keyring, "CEPH_KEYRING");
	if (!request->ceph_conf || !request->ceph_keyring)
		return error_errno(error, -errno, "cannot resolve the paths of Ceph's files");
	request->message = (struct message){
		.kind = kind,
		.fields = {
			[PREPARE_OPTIONS] = request->text,
			[PREPARE_MOUNTPOINT] = mountpoint,
			[PREPARE_CEPH_CONF] = request->ceph_conf,
			[PREPARE_CEPH_KEYRING] = request->ceph_keyring,
			[PREPARE_CEPH_ARGS] = getenv("CEPH_ARGS") ?: "",
		},
		.field_count = PREPARE_FIELDS,
	};
	return layers_open(&request->options, &request->message, error);
}

int request_call(int socket, const struct message *message, struct message *reply,
		 struct error *error)
{
	autoclose int daemon = rundir_peer_pidfd(socket);
	int err;

	message_free(reply);
	err = message ? message_call(socket, message, reply, error) :
			message_await_reply(socket, reply, error);
	if (reply->kind == MESSAGE_LAST_ERROR || reply->kind == MESSAGE_LAST_OK)
		rundir_wait_exit(daemon, EXIT_SECONDS);
	return err;
}

/* 0 if it is unknown, which /proc has no entry for. */
static pid_t peer_pid(int socket)
{
	struct ucred peer = { 0 };

	getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) });
	return peer.pid;
}

static bool runs_installed_daemon(pid_t daemon)
{
	struct stat running, installed;
	char path[PATH_MAX];

	/* What cannot be found out is not worth a remark. */
	if (path_of_sibling(DAEMON_PROGRAM, path) || stat(path, &installed))
		return true;
	snprintf(path, sizeof(path), "/proc/%d/exe", daemon);
	return stat(path, &running) ||
	       (running.st_dev == installed.st_dev && running.st_ino == installed.st_ino);
}

/* After an upgrade, the running daemon may refuse a request only because it is too new. */
static int explain_refusal(int socket, const char *tenant, struct error *error)
{
	const struct error cause = *error;

	if (runs_installed_daemon(peer_pid(socket)))
		return -EREMOTEIO;
	return error_set(
		error, -EREMOTEIO,
		"%.700s (the daemon of tenant '%s' is not the installed one; 'tenantctl restart' replaces it)",
		cause.text, tenant);
}

int request_send(const struct request *request, struct message *reply, struct error *error)
{
	struct timespec deadline = deadline_after(CONNECT_MS);
	const char *tenant = request->options.tenant;
	unsigned int deaths = 0;
	bool hung_up = false;

	/* A daemon may be starting or stopping at the same moment. */
	for (int tries = 0;; tries++) {
		autoclose int socket = rundir_connect(tenant, error);
		int err = socket < 0 ? socket : userns_check(peer_pid(socket), tenant, error);

		err = err ?: request_call(socket, &request->message, reply, error);
		if (!err)
			return take_fd(&socket);
		if (err == -EREMOTEIO)
			return explain_refusal(socket, tenant, error);
		/* With a keeper, a request that kills each daemon always finds another. */
		deaths += err == -ECONNRESET;
		if ((err == -EOWNERDEAD && hung_up) || deaths == MAX_DEATHS)
			return error_set(error, err, "the daemon of tenant '%s' died; see its log",
					 tenant);
		hung_up = err == -ECONNRESET;
		if (!hung_up && err != -ESRCH && err != -EOWNERDEAD)
			return err;
		if (deadline_passed(deadline))
			return error_set(error, -ETIMEDOUT,
					 "the daemon of tenant '%s' does not start; see its log",
					 tenant);
		if (tries)
			usleep(RETRY_US);
		err = hung_up ? 0 : spawn_daemon(tenant, request->options.cgroup, error);
		if (err)
			return err;
	}
}
