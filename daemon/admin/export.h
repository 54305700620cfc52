/* SPDX-License-Identifier: Apache-2.0 */
/* Sending an upper layer that is not mounted as the members of an OCI layer. */
#ifndef ADMIN_EXPORT_H
#define ADMIN_EXPORT_H

#include "tenant/mount/mount.h"

/* @mount is prepared. It sends what comes between the two replies. */
int export_run(struct mount *mount, int socket, struct error *error);

#endif
