// SPDX-License-Identifier: Apache-2.0
#include "failover/keeper/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "failover/keeper/protocol.h"

struct fd_path peer_program_path(int program)
{
	struct fd_path path;

	snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", program);
	return path;
}

/* Out of the way of the numbers that the peer's descriptors are to get. */
static int copy_high(int fd)
{
	return fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, KEEPER_PROGRAM_FD + 1);
}

static int spawn(int program, const char *const *argv, int socket, int pidfd, pid_t *pid)
{
	autoclose int high_program = copy_high(program);
	autoclose int high_socket = copy_high(socket);
	autoclose int high_pidfd = copy_high(pidfd);
	posix_spawn_file_actions_t actions;
	int err = posix_spawn_file_actions_init(&actions);

	if (err)
		return -err;
	err = posix_spawn_file_actions_adddup2(&actions, high_socket, KEEPER_SOCKET_FD);
	if (!err && pidfd >= 0)
		err = posix_spawn_file_actions_adddup2(&actions, high_pidfd, KEEPER_PIDFD);
	else if (!err)
		err = posix_spawn_file_actions_addclose(&actions, KEEPER_PIDFD);
	err = err ?: posix_spawn_file_actions_adddup2(&actions, high_program, KEEPER_PROGRAM_FD);
	err = err ?: posix_spawn_file_actions_addclosefrom_np(&actions, KEEPER_PROGRAM_FD + 1);
	if (!err)
		err = posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null",
						       O_WRONLY, 0);
	if (!err)
		err = posix_spawn(pid, peer_program_path(KEEPER_PROGRAM_FD).text, &actions, NULL,
				  (char *const *)argv, environ);
	posix_spawn_file_actions_destroy(&actions);
	return -err;
}

void peer_begin(const char *name)
{
	close(KEEPER_PROGRAM_FD);
	prctl(PR_SET_NAME, name);
}

int peer_launch(int program, const char *const *argv, int pidfd, struct peer *peer)
{
	autoclose int ours = -1;
	int ends[2], err;
	pid_t pid;

	*peer = NO_PEER;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		return -errno;
	ours = ends[0];
	err = spawn(program, argv, ends[1], pidfd, &pid);
	close(ends[1]);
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
