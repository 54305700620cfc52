/* SPDX-License-Identifier: Apache-2.0 */
/* A user's daemons in and outside podman's user namespace share one run-time directory. */
#ifndef CLIENT_USERNS_H
#define CLIENT_USERNS_H

#include "base/error.h"

/* Refuse the daemon behind @socket if ids mean something else to it than to this process. */
int userns_check(int socket, const char *tenant, struct error *error);

#endif
