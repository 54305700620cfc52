// SPDX-License-Identifier: Apache-2.0
/*
 * tenantfsd TENANT [CGROUP]: a tenant's daemon, which the mount helper starts. It closes its
 * standard output once it is listening, or writes there why it cannot start.
 */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

#include "base/rundir.h"
#include "control/server.h"
#include "store/local.h"

#define STACK_SIZE (8 << 20)

/* Before any thread starts, so that all of them inherit it. Returns the signals' descriptor. */
static int set_up_process(void)
{
	static const char *const ceph_variables[] = { "CEPH_CONF", "CEPH_ARGS", "CEPH_KEYRING" };
	pthread_attr_t threads;
	struct rlimit files;
	sigset_t signals;

	/* Each mount brings its own caller's. */
	for (size_t i = 0; i < ARRAY_SIZE(ceph_variables); i++)
		unsetenv(ceph_variables[i]);
	if (!getrlimit(RLIMIT_NOFILE, &files)) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
	/* Enough for STORE_MAX_DEPTH, whatever the caller's limit was. */
	pthread_attr_init(&threads);
	pthread_attr_setstacksize(&threads, STACK_SIZE);
	pthread_setattr_default_np(&threads);
	pthread_attr_destroy(&threads);
	local_init();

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

int main(int argc, char **argv)
{
	static struct tenant tenant;
	int signal_fd, listener;
	struct error error;

	if (argc < 2 || argc > 3 || *argv[1] == '-') {
		fputs("usage: tenantfsd TENANT [CGROUP]\nThe tenantfs mount helper starts this program.\n",
		      stderr);
		return EXIT_FAILURE;
	}
	signal_fd = set_up_process();
	listener = tenant_open(&tenant, argv[1], argv[2], &error);
	if (!listener && (listener = rundir_listen(tenant.run_fd)) < 0)
		error_errno(&error, listener, "%s/" RUNDIR_SOCKET, tenant.run_path);
	if (listener < 0) {
		tenant_close(&tenant);
		/* If the tenant has another daemon, the helper will find that one. */
		if (listener != -EBUSY)
			fputs(error.text, stdout);
		return EXIT_FAILURE;
	}

	announce_ready();
	if (!server_run(&tenant, listener, signal_fd)) {
		/* Those clients may use anything, so they count as a mount that is left. */
		guard(&tenant.lock);
		tenant.mount_count++;
	}
	/* A thread that is stuck in libcephfs would hold up the library's destructors. */
	if (!tenant_close(&tenant))
		_exit(EXIT_FAILURE);
	return EXIT_SUCCESS;
}
