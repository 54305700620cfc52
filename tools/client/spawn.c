// SPDX-License-Identifier: Apache-2.0
#include "client/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/path.h"
#include "failover/keeper/protocol.h"

/* The daemon keeps nothing of its first caller: no session, directory, descriptor or parent. */
[[noreturn]] static void become_daemon(const char *path, const char *const *argv, int report)
{
	int null = open("/dev/null", O_RDWR);
	pid_t child = setsid() < 0 ? -1 : fork();

	if (child > 0)
		_exit(EXIT_SUCCESS);
	dup2(report, STDOUT_FILENO);
	if (!child && null >= 0 && dup2(null, STDIN_FILENO) >= 0 &&
	    dup2(null, STDERR_FILENO) >= 0 && !chdir("/")) {
		closefrom(STDERR_FILENO + 1);
		execv(path, (char *const *)argv);
	}
	dprintf(STDOUT_FILENO, "cannot start %s: %s", path, strerror(errno));
	_exit(EXIT_FAILURE);
}

static int spawn(const char *const *argv, struct error *error)
{
	char path[PATH_MAX], cause[sizeof(error->text)];
	autoclose int reader = -1;
	int ends[2], err = path_of_sibling(DAEMON_PROGRAM, path);
	size_t length = 0;
	ssize_t done;
	pid_t child;

	if (!err && pipe2(ends, O_CLOEXEC))
		err = -errno;
	if (err)
		return error_errno(error, err, "cannot start " DAEMON_PROGRAM);
	reader = ends[0];
	child = fork();
	if (!child)
		become_daemon(path, argv, ends[1]);
	err = child < 0 ? -errno : 0;
	close(ends[1]);
	if (err)
		return error_errno(error, err, "cannot start " DAEMON_PROGRAM);

	waitpid(child, NULL, 0);
	while ((done = read(reader, cause + length, sizeof(cause) - 1 - length)) > 0)
		length += done;
	return length ? error_set(error, -ECHILD, "%.*s", (int)length, cause) : 0;
}

int spawn_daemon(const char *tenant, const char *cgroup, struct error *error)
{
	return spawn((const char *[]){ DAEMON_PROGRAM, tenant, cgroup, NULL }, error);
}

int spawn_lasting_daemon(const char *tenant, const char *cgroup, struct error *error)
{
	return spawn((const char *[]){ DAEMON_PROGRAM, "--stay", tenant, cgroup, NULL }, error);
}

int spawn_reclaimer(const char *tenant, struct error *error)
{
	return spawn((const char *[]){ DAEMON_PROGRAM, "--reclaim", tenant, NULL }, error);
}
