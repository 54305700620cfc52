// SPDX-License-Identifier: Apache-2.0
/*
 * tenantfs-keeper TENANT [CGROUP]: holds what a tenant's mounts need to outlive their daemon,
 * and starts the next one. The daemon starts it, and kills it when the tenant stops.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/deadline.h"
#include "base/log.h"
#include "base/version.h"
#include "failover/keeper/items.h"
#include "failover/keeper/launch.h"
#include "failover/keeper/protocol.h"
#include "proto/config.h"

/* In a row, with none of them getting through the requests that it inherited. */
#define MAX_DEATHS 10
#define BACKOFF_US 50000
/* A daemon that is killed may be sound, and only have had too little time. */
#define KILLS_MS 20000

/* Newer than some systems' headers. */
#define NOTIFY_RESEND 7

static const char usage[] =
	"usage: " KEEPER_PROGRAM " TENANT [CGROUP]\n"
	"\n"
	"Holds a tenant's mounts while its daemon is replaced. Only that daemon starts it,\n"
	"and 'tenantctl status' shows its process.\n"
	"\n"
	"Example:\n"
	"  tenantctl restart acme\n";

static struct {
	const char *tenant, *cgroup;
	struct items items;
	struct peer daemon;
	bool is_armed, expects_exit;
	unsigned int deaths;
	struct timespec kill_deadline; /* KILLS_MS after the first of those */
} keeper;

static int obey(struct message *request)
{
	if (request->kind == KEEPER_KEEP)
		return items_put(&keeper.items, request, false);
	if (request->field_count != 1)
		return -EPROTO;
	if (request->kind == KEEPER_DROP) {
		items_drop(&keeper.items, request->fields[0]);
	} else if (request->kind == KEEPER_ARM) {
		keeper.is_armed = true;
		keeper.deaths = 0;
	} else if (request->kind == KEEPER_RENEW) {
		keeper.expects_exit = true;
	} else {
		return -EPROTO;
	}
	return 0;
}

/* Until the daemon hangs up. It replaces a keeper that has failed in the middle of a message. */
static void serve(void)
{
	for (;;) {
		cleanup(message_free) struct message request = { 0 };
		int err = message_receive(keeper.daemon.socket, &request);

		if (err == -ECONNRESET)
			return;
		err = err ?: obey(&request);
		message_send_text(keeper.daemon.socket, err ? MESSAGE_ERROR : MESSAGE_OK,
				  err ? strerror(-err) : "");
	}
}

static void log_death(int status)
{
	if (keeper.expects_exit)
		return;
	if (status >= 0 && WIFSIGNALED(status))
		log_error("the daemon died: %s", strsignal(WTERMSIG(status)));
	else
		log_error("the daemon died");
}

/* At once, since a caller can be killed only while its request is still to be read. */
static void resend_requests(void)
{
	const struct fuse_out_header notice = { sizeof(notice), NOTIFY_RESEND, 0 };
	struct item *item;

	TAILQ_FOREACH(item, &keeper.items, link)
		if (item_has_prefix(item, ITEM_CONNECTION) && item->message.fd_count &&
		    write(item->message.fds[0], &notice, sizeof(notice)) < 0 && errno != ENODEV)
			log_warning("cannot have requests sent again: %s", strerror(errno));
}

/* The caller closes the descriptor. There is none if the first daemon died at once. */
static int open_daemon(void)
{
	const struct item *item = items_find(&keeper.items, ITEM_PROGRAMS);

	return item ? dup(item->message.fds[PROGRAM_DAEMON]) : -1;
}

static void start_successor(void)
{
	const char *argv[] = { DAEMON_PROGRAM, "--successor", keeper.tenant, keeper.cgroup, NULL };
	autoclose int program = open_daemon();
	int err = peer_launch(program, argv, -1, &keeper.daemon);
	struct item *item;

	keeper.expects_exit = err;
	if (err) {
		log_error("cannot start a successor: %s", strerror(-err));
		return;
	}
	TAILQ_FOREACH(item, &keeper.items, link)
		err = err ?: message_send(keeper.daemon.socket, &item->message);
	if (!err)
		message_send(keeper.daemon.socket, &(struct message){ .kind = KEEPER_END });
}

static bool is_hopeless(int status)
{
	bool was_killed = status >= 0 && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;

	if (!keeper.deaths++)
		keeper.kill_deadline = deadline_after(KILLS_MS);
	return keeper.deaths > MAX_DEATHS && (!was_killed || deadline_passed(keeper.kill_deadline));
}

static void open_log(void)
{
	static struct config config;
	struct error ignored;

	if (config_load(keeper.tenant, &config, &ignored) || !*config.log_file ||
	    log_open(keeper.tenant, config.log_file))
		log_open(keeper.tenant, NULL);
}

static int give_up(void)
{
	autoclose int program = open_daemon();

	/* Closing the connections is what gives their callers errors. */
	items_clear(&keeper.items);
	if (!keeper.is_armed)
		return EXIT_SUCCESS;
	log_error(
		"giving up, since %u successors in a row have died; changes that were not synced may be lost",
		keeper.deaths - 1);
	execl(peer_program_path(program).text, DAEMON_PROGRAM, "--reclaim", keeper.tenant, NULL);
	return EXIT_FAILURE;
}

int main(int argc, char **argv)
{
	if (argc == 2 && !strcmp(argv[1], "--version"))
		return version_print(KEEPER_PROGRAM) ? EXIT_FAILURE : EXIT_SUCCESS;
	if (argc == 2 && (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h")))
		return fputs(usage, stdout) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
	if (argc < 2 || argc > 3 || fcntl(KEEPER_PROGRAM_FD, F_GETFD) < 0) {
		fputs(usage, stderr);
		return EXIT_FAILURE;
	}
	peer_begin(KEEPER_PROGRAM);
	keeper.tenant = argv[1];
	keeper.cgroup = argv[2];
	keeper.daemon = (struct peer){ getppid(), KEEPER_PIDFD, KEEPER_SOCKET_FD };
	TAILQ_INIT(&keeper.items);
	open_log();

	for (;;) {
		int status;

		if (keeper.daemon.socket >= 0)
			serve();
		/* Its socket may close a moment before its last thread has left the kernel. */
		status = peer_reap(&keeper.daemon);
		log_death(status);
		if (!keeper.is_armed || is_hopeless(status))
			return give_up();
		resend_requests();
		usleep(MIN(keeper.deaths - 1, MAX_DEATHS) * BACKOFF_US);
		start_successor();
	}
}
