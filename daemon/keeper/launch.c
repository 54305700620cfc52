// SPDX-License-Identifier: Apache-2.0
#include "keeper/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "keeper/protocol.h"

static int spawn(const char *path, const char *const *argv, int socket, int pidfd, pid_t *pid)
{
	/* Out of the way of the numbers that they are to get. */
	autoclose int high_socket = fcntl(socket, F_DUPFD_CLOEXEC, KEEPER_PIDFD + 1);
	autoclose int high_pidfd = pidfd < 0 ? -1 : fcntl(pidfd, F_DUPFD_CLOEXEC, KEEPER_PIDFD + 1);
	posix_spawn_file_actions_t actions;
	int err = posix_spawn_file_actions_init(&actions);

	if (err)
		return -err;
	err = posix_spawn_file_actions_adddup2(&actions, high_socket, KEEPER_SOCKET_FD);
	if (!err && pidfd >= 0)
		err = posix_spawn_file_actions_adddup2(&actions, high_pidfd, KEEPER_PIDFD);
	err = err   ?:
		      posix_spawn_file_actions_addclosefrom_np(&actions,
							       KEEPER_PIDFD + (pidfd >= 0));
	err = err   ?:
		      posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null",
						       O_WRONLY, 0);
	err = err ?: posix_spawn(pid, path, &actions, NULL, (char *const *)argv, environ);
	posix_spawn_file_actions_destroy(&actions);
	return -err;
}

int peer_launch(const char *path, const char *const *argv, int pidfd, struct peer *peer)
{
	autoclose int ours = -1, theirs = -1;
	int ends[2], err;
	pid_t pid;

	*peer = NO_PEER;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		return -errno;
	ours = ends[0];
	theirs = ends[1];
	err = spawn(path, argv, theirs, pidfd, &pid);
	if (err)
		return err;
	pidfd = pidfd_open(pid, 0);
	if (pidfd >= 0) {
		*peer = (struct peer){ pid, pidfd, take_fd(&ours) };
		return 0;
	}
	err = -errno;
	kill(pid, SIGKILL);
	waitpid(pid, NULL, 0);
	return err;
}

int peer_reap(struct peer *peer)
{
	struct pollfd ended = { .fd = peer->pidfd, .events = POLLIN };
	siginfo_t info = { 0 };

	if (peer->pidfd >= 0) {
		TEMP_FAILURE_RETRY(poll(&ended, 1, -1));
		waitid(P_PIDFD, peer->pidfd, &info, WEXITED);
	}
	cleanup_close(&peer->pidfd);
	cleanup_close(&peer->socket);
	*peer = NO_PEER;
	if (!info.si_pid)
		return -1;
	return info.si_code == CLD_EXITED ? W_EXITCODE(info.si_status, 0) : info.si_status;
}
