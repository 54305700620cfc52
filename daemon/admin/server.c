// SPDX-License-Identifier: Apache-2.0
#include "admin/server.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "admin/commands.h"
#include "base/deadline.h"
#include "base/log.h"
#include "base/throttle.h"
#include "host/rundir.h"
#include "tenant/mount/prepare.h"
#include "tenant/mount/serve.h"
#include "tenant/mount/teardown.h"
#include "tenant/mount/upper_image.h"
#include "tenant/restart.h"

#define CLIENT_SECONDS 60
#define FIRST_MOUNT_MS 30000
#define LAST_CLIENTS_MS 2000

static struct {
	struct daemon *daemon;
	struct tenant *tenant;
	int quit_fd;
	unsigned int clients; /* tenant.lock */
	bool has_left_no_mount; /* tenant.lock; a client has opened layers, and mounted nothing */
} server;

static void reply(int socket, int err, const struct error *error)
{
	message_send_text(socket, err ? MESSAGE_ERROR : MESSAGE_OK, err ? error->text : "");
}

/* Under tenant.lock. A daemon that a check or a refused mount started must not be left behind. */
static bool quit_if_unused(unsigned int own_clients)
{
	if (server.tenant->has_served || server.clients > own_clients)
		return false;
	server.tenant->stopping = true;
	eventfd_write(server.quit_fd, 1);
	return true;
}

/* For a client that has opened layers and leaves no mount. Returns whether the daemon will exit. */
static bool note_no_mount(void)
{
	guard(&server.tenant->lock);
	server.has_left_no_mount = true;
	return quit_if_unused(1);
}

static void refuse(int socket, int err, const struct error *error)
{
	/* Silence makes the helper wait for the next daemon. */
	if (err != -ESHUTDOWN)
		message_send_text(socket, note_no_mount() ? MESSAGE_LAST_ERROR : MESSAGE_ERROR,
				  error->text);
}

static int finish_mount(int socket, struct mount *mount, struct error *error)
{
	cleanup(message_free) struct message request = { 0 };
	/* The helper mounts with the FUSE that is named here. */
	int err = message_send_text(socket, MESSAGE_OK, fusebpf_get_driver(server.tenant->fb));

	err = err ?: message_receive(socket, &request);
	if (!err && request.kind == MESSAGE_SERVE && request.field_count == 1 &&
	    request.fd_count == 1)
		return mount_serve(mount, take_fd(request.fds),
				   strtoull(request.fields[0], NULL, 10), error);
	mount_discard(mount);
	if (!err && request.kind == MESSAGE_CANCEL && request.field_count == 1)
		return error_set(error, -ECANCELED, "%s", request.fields[0]);
	return error_errno(error, err ?: -EPROTO, "the mount was not completed");
}

static void serve_mount(int socket, struct message *request)
{
	struct mount *mount = NULL;
	struct error error;
	int err;

	throttle_enter(&throttle_exempt);
	err = mount_prepare(server.tenant, request, -1, &mount, &error) ?:
		      finish_mount(socket, mount, &error);
	if (err) {
		refuse(socket, err, &error);
		return;
	}
	/* The reply warns of a setting that is not in effect. */
	settings_check(&server.daemon->settings, &error);
	message_send_text(socket, MESSAGE_OK, error.text);
}

static int work_on_upper(int socket, struct message *request, char **text, struct error *error)
{
	uint32_t kind = request->kind;
	struct mount *mount;
	int err = mount_prepare(server.tenant, request, socket, &mount, error);

	if (err)
		return err;
	/* From here on the client does not ask again, whatever becomes of the daemon. */
	message_send_text(socket, MESSAGE_OK, "");
	if (kind == MESSAGE_EXPORT)
		err = export_run(mount, socket, error);
	else if (kind == MESSAGE_REBASE || kind == MESSAGE_FORCED_REBASE)
		err = upper_image_rebase(mount, socket, error);
	else
		err = check_run(mount, socket, text, error);
	mount_discard(mount);
	return err;
}

/* For a request that opens layers and leaves no mount. */
static void serve_layers(int socket, struct message *request)
{
	autofree char *text = NULL;
	struct error error;
	int err = request->kind == MESSAGE_TAKEOVER ?
			  takeover_run(server.tenant, request, &text, &error) :
			  work_on_upper(socket, request, &text, &error);

	if (err)
		refuse(socket, err, &error);
	else
		message_send_text(socket, note_no_mount() ? MESSAGE_LAST_OK : MESSAGE_OK,
				  text ?: "");
}

static void serve_report(int socket, char *text)
{
	message_send_text(socket, text ? MESSAGE_OK : MESSAGE_ERROR,
			  text ?: "the daemon is out of memory");
	free(text);
}

static bool is_trusted(int socket)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	return !getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) &&
	       (!peer.uid || peer.uid == geteuid());
}

static void serve_request(int socket)
{
	cleanup(message_free) struct message request = { 0 };
	struct settings *settings = &server.daemon->settings;
	struct error error;
	int err = message_receive(socket, &request);

	if (err) {
		reply(socket, error_errno(&error, err, "malformed request"), &error);
	} else if (request.kind == MESSAGE_PREPARE) {
		serve_mount(socket, &request);
	} else if (request.kind == MESSAGE_CHECK || request.kind == MESSAGE_REPAIR ||
		   request.kind == MESSAGE_TRUST || request.kind == MESSAGE_TAKEOVER ||
		   request.kind == MESSAGE_EXPORT || request.kind == MESSAGE_REBASE ||
		   request.kind == MESSAGE_FORCED_REBASE) {
		serve_layers(socket, &request);
	} else if (request.kind == MESSAGE_STATUS) {
		serve_report(socket, status_report(server.daemon));
	} else if (request.kind == MESSAGE_STATS) {
		serve_report(socket, stats_report(server.daemon));
	} else if (request.kind == MESSAGE_SYNC) {
		reply(socket, mount_sync_all(server.tenant, &error), &error);
	} else if (request.kind == MESSAGE_FLATTEN || request.kind == MESSAGE_WARM) {
		reply(socket, warm_flatten_run(server.tenant, &request, socket, &error), &error);
	} else if (request.kind == MESSAGE_SET && request.field_count == 1) {
		reply(socket, settings_change(settings, request.fields[0], &error), &error);
	} else if (request.kind == MESSAGE_RELOAD) {
		reply(socket, settings_reload(settings, &error), &error);
	} else if (request.kind == MESSAGE_RESTART && request.field_count == 1) {
		reply(socket, restart_run(server.tenant, request.fields[0], socket, &error),
		      &error);
	} else if (request.kind == MESSAGE_LIFT) {
		throttle_lift(STOP_LIFT_SECONDS);
		reply(socket, 0, NULL);
	} else if (request.kind == MESSAGE_STOP) {
		err = mount_stop_all(server.tenant, &error);
		/* Before the reply, so that no successor serves a tenant that has "stopped". */
		unlinkat(server.tenant->run_fd, RUNDIR_SOCKET, 0);
		reply(socket, err, &error);
		eventfd_write(server.quit_fd, 1);
	} else {
		reply(socket, error_set(&error, -EPROTO, "the daemon does not know this request"),
		      &error);
	}
}

static void count_client(int delta)
{
	guard(&server.tenant->lock);
	server.clients += delta;
	if (server.has_left_no_mount)
		quit_if_unused(0);
	pthread_cond_broadcast(&server.tenant->changed);
}

static void *serve_client(void *argument)
{
	int socket = (int)(intptr_t)argument;

	serve_request(socket);
	close(socket);
	count_client(-1);
	return NULL;
}

static void accept_client(int listener)
{
	autoclose int socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
	const struct timeval timeout = { .tv_sec = CLIENT_SECONDS };
	pthread_t thread;

	if (socket < 0) {
		/* Out of descriptors, most likely, and the client is still waiting. */
		usleep(10000);
		return;
	}
	if (!is_trusted(socket)) {
		message_send_text(socket, MESSAGE_ERROR,
				  "only root and the daemon's own user may use this tenant");
		return;
	}
	setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
	setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
	count_client(1);
	if (pthread_create(&thread, NULL, serve_client, (void *)(intptr_t)socket)) {
		count_client(-1);
		return;
	}
	take_fd(&socket);
	pthread_detach(thread);
}

static bool await_clients(void)
{
	struct timespec deadline = deadline_after(LAST_CLIENTS_MS);

	guard(&server.tenant->lock);
	while (server.clients && tenant_wait(server.tenant, deadline))
		;
	return !server.clients;
}

bool server_run(struct daemon *daemon, int listener, int signal_fd)
{
	struct tenant *tenant = &daemon->tenant;
	struct pollfd events[] = {
		{ listener, POLLIN, 0 },
		{ signal_fd, POLLIN, 0 },
		{ eventfd(0, EFD_CLOEXEC), POLLIN, 0 },
	};
	/* A predecessor that had removed the socket was ending, and nobody could ask again. */
	bool must_stop = faccessat(tenant->run_fd, RUNDIR_SOCKET, F_OK, 0) && errno == ENOENT;
	int timeout = FIRST_MOUNT_MS;
	struct error error;

	server.daemon = daemon;
	server.tenant = tenant;
	server.quit_fd = events[2].fd;
	while (server.quit_fd >= 0 && !must_stop && !events[2].revents) {
		int ready = poll(events, ARRAY_SIZE(events), timeout);

		must_stop = events[1].revents;
		if (ready > 0 && events[0].revents)
			accept_client(listener);
		if (!ready) {
			guard(&tenant->lock);
			timeout = tenant->has_served ? -1 : timeout;
			quit_if_unused(0);
		}
	}
	unlinkat(tenant->run_fd, RUNDIR_SOCKET, 0);
	/* The keeper has it open too, and a caller must not wait in its queue for good. */
	shutdown(listener, SHUT_RDWR);
	if (must_stop && mount_stop_all(tenant, &error))
		log_error("%s", error.text);
	return await_clients();
}
