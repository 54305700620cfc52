/* SPDX-License-Identifier: Apache-2.0 */
/* Starting a daemon or a keeper, joined to the caller by a socket. */
#ifndef FAILOVER_KEEPER_LAUNCH_H
#define FAILOVER_KEEPER_LAUNCH_H

#include <sys/types.h>

struct peer {
	pid_t pid;
	int pidfd, socket;
};

#define NO_PEER ((struct peer){ 0, -1, -1 })

struct fd_path {
	char text[32];
};

/* A path by which to run the open file @program, even if it has been deleted. */
struct fd_path peer_program_path(int program);
/* Run the open file @program, named by @argv. Unless @pidfd is -1, it becomes KEEPER_PIDFD. */
int peer_launch(int program, const char *const *argv, int pidfd, struct peer *peer);
/* The peer calls this first, with its name. Until then ps(1) shows a descriptor's number. */
void peer_begin(const char *name);
/* Wait until it has ended. Returns its wait status, or -1 if it is no child. */
int peer_reap(struct peer *peer);

#endif
