/* SPDX-License-Identifier: Apache-2.0 */
/* Where a tenant's run-time state is, and how to reach its daemon. */
#ifndef HOST_RUNDIR_H
#define HOST_RUNDIR_H

#include <limits.h>

#include "base/error.h"

#define RUNDIR_SOCKET "control"

/* Whether this is root of the host, not merely of a user namespace. */
bool rundir_is_privileged(void);
int rundir_check_name(const char *tenant, struct error *error);
/* The directory of @tenant, or with NULL the one that holds them all. */
int rundir_path(const char *tenant, char path[PATH_MAX], struct error *error);

/* These return a socket. -ESRCH: the tenant has no daemon. -EOWNERDEAD: its last one died. */
int rundir_connect(const char *tenant, struct error *error);
int rundir_listen(int dir_fd);
/* The caller has its lock. It stays if it has state for the next daemon, such as a Ceph session. */
void rundir_remove(int dir_fd, const char *path);
/* Wait until the process behind @pidfd has ended. */
int rundir_wait_exit(int pidfd, int seconds);
/* A pidfd for the daemon at the other end of @socket. */
int rundir_peer_pidfd(int socket);

#endif
