// SPDX-License-Identifier: Apache-2.0
/*
 * tenantfsd TENANT [CGROUP]: a tenant's daemon, which the mount helper starts. It closes its
 * standard output once it is listening, or writes there why it cannot start.
 *
 * With --stay it waits for its first mount without a time limit.
 * A keeper starts it with --successor. With --reclaim it only removes what a dead tenant has left,
 * and --state-version tells a running daemon whether this program could follow it.
 */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

#include "admin/server.h"
#include "base/log.h"
#include "base/version.h"
#include "failover/keeper/protocol.h"
#include "host/process.h"
#include "store/local/local.h"

#define STACK_SIZE (8 << 20)
#define DESCRIPTOR_TABLE 4096

static const char usage[] =
	"usage: tenantfsd TENANT [CGROUP]\n"
	"\n"
	"A tenant's daemon. Its first mount starts it, and so does 'tenantctl run'.\n"
	"\n"
	"Example:\n"
	"  tenantctl run acme\n";

static struct daemon this_daemon;

/*
 * Once a process has threads, each doubling of its table of descriptors waits for an RCU grace
 * period, and so does the request that needed one more.
 */
static void make_room_for_descriptors(void)
{
	struct rlimit files;
	int highest;

	if (getrlimit(RLIMIT_NOFILE, &files))
		return;
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
	highest = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC,
			(int)MIN(files.rlim_max, DESCRIPTOR_TABLE) - 1);
	cleanup_close(&highest);
}

/* Before any thread starts, so that all of them inherit it. Returns the signals' descriptor. */
static int set_up_process(void)
{
	static const char *const ceph_variables[] = { "CEPH_CONF", "CEPH_ARGS", "CEPH_KEYRING" };
	pthread_attr_t threads;
	sigset_t signals;

	/* Each mount brings its own caller's. */
	for (size_t i = 0; i < ARRAY_SIZE(ceph_variables); i++)
		unsetenv(ceph_variables[i]);
	make_room_for_descriptors();
	/* Enough for STORE_MAX_DEPTH, whatever the caller's limit was. */
	pthread_attr_init(&threads);
	pthread_attr_setstacksize(&threads, STACK_SIZE);
	pthread_setattr_default_np(&threads);
	pthread_attr_destroy(&threads);
	local_init();
	process_lift_file_size_limit();

	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	signal(SIGCHLD, SIG_DFL);
	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGINT);
	sigprocmask(SIG_SETMASK, &signals, NULL);
	return signalfd(-1, &signals, SFD_CLOEXEC);
}

static void announce_ready(void)
{
	autoclose int null = open("/dev/null", O_WRONLY | O_CLOEXEC);

	if (null < 0 || dup2(null, STDOUT_FILENO) < 0)
		close(STDOUT_FILENO);
}

static int tell_state_version(void)
{
	char text[16];

	snprintf(text, sizeof(text), "%d", STATE_VERSION);
	return message_send_text(KEEPER_SOCKET_FD, MESSAGE_OK, text) ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int reclaim(const char *name)
{
	struct error error = { "" };

	set_up_process();
	if (!daemon_reclaim(&this_daemon, name, &error))
		_exit(EXIT_FAILURE);
	fputs(error.text, stdout);
	return *error.text ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int serve(const char *name, const char *cgroup, const char *mode)
{
	bool is_successor = !strcmp(mode, "--successor"), has_clients;
	int signal_fd = set_up_process();
	struct error error;
	int listener = daemon_open(&this_daemon, name, cgroup, is_successor, &error);

	if (is_successor && listener < 0) {
		log_error("%s", error.text);
		_exit(EXIT_FAILURE);
	}
	if (listener < 0) {
		daemon_close(&this_daemon, false);
		/* If the tenant has another daemon, the helper will find that one. */
		if (listener != -EBUSY)
			fputs(error.text, stdout);
		return EXIT_FAILURE;
	}
	if (!strcmp(mode, "--stay")) {
		tenant_note_served(&this_daemon.tenant);
		keeper_arm(&this_daemon.tenant.keeper);
	}
	announce_ready();
	has_clients = !server_run(&this_daemon, listener, signal_fd);
	/* A thread that is stuck in libcephfs would hold up the library's destructors. */
	if (!daemon_close(&this_daemon, has_clients))
		_exit(EXIT_FAILURE);
	return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 && *argv[1] == '-' ? argv[1] : "";
	int count = argc - 1 - !!*mode;
	char **names = argv + 1 + !!*mode;

	if (!strcmp(mode, "--successor"))
		peer_begin(DAEMON_PROGRAM);
	if (!strcmp(mode, "--state-version") && !count)
		return tell_state_version();
	if (!strcmp(mode, "--reclaim") && count == 1)
		return reclaim(names[0]);
	if ((!*mode || !strcmp(mode, "--successor") || !strcmp(mode, "--stay")) &&
	    (count == 1 || count == 2))
		return serve(names[0], names[1], mode);
	if (!strcmp(mode, "--version"))
		return version_print(DAEMON_PROGRAM) ? EXIT_FAILURE : EXIT_SUCCESS;
	if (!strcmp(mode, "--help") || !strcmp(mode, "-h"))
		return fputs(usage, stdout) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
	fputs(usage, stderr);
	return EXIT_FAILURE;
}
