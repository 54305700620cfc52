/* SPDX-License-Identifier: Apache-2.0 */
/* Checking an upper layer for tenantctl. */
#ifndef ADMIN_CHECK_H
#define ADMIN_CHECK_H

#include "tenant/mount/mount.h"

/* @mount is prepared. It stops if @socket's peer goes. The caller frees @text, which is JSON. */
int check_run(struct mount *mount, int socket, char **text, struct error *error);

#endif
