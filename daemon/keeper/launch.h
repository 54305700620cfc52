/* SPDX-License-Identifier: Apache-2.0 */
/* Starting a daemon or a keeper, joined to the caller by a socket. */
#ifndef KEEPER_LAUNCH_H
#define KEEPER_LAUNCH_H

#include <sys/types.h>

struct peer {
	pid_t pid;
	int pidfd, socket;
};

#define NO_PEER ((struct peer){ 0, -1, -1 })

/* @argv starts with the program's name. Unless @pidfd is -1, it becomes KEEPER_PIDFD. */
int peer_launch(const char *path, const char *const *argv, int pidfd, struct peer *peer);
/* Wait until it has ended. Returns its wait status, or -1 if it is no child. */
int peer_reap(struct peer *peer);

#endif
