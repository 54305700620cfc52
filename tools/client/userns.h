/* SPDX-License-Identifier: Apache-2.0 */
/* A user's daemons in and outside podman's user namespace share one run-time directory. */
#ifndef CLIENT_USERNS_H
#define CLIENT_USERNS_H

#include <sys/types.h>

#include "base/error.h"

/* Refuse @daemon if ids mean something else to it than to this process. */
int userns_check(pid_t daemon, const char *tenant, struct error *error);

#endif
