/* SPDX-License-Identifier: Apache-2.0 */
/* Joining a mount whose layers are open to its FUSE connection and to the fast path. */
#ifndef TENANT_MOUNT_SERVE_H
#define TENANT_MOUNT_SERVE_H

#include "tenant/mount/mount.h"

/* It takes @fd and a prepared mount, whatever the result. */
int mount_serve(struct mount *mount, int fd, dev_t device, struct error *error);

/* For an inherited mount that is open again. It takes @fd, which is -1 if the mount has gone. */
int mount_resume(struct mount *mount, int fd, struct error *error);
/* Or else give its requests errors. It takes @fd. */
int mount_fail(struct mount *mount, int fd, const char *cause);
/* After either, under tenant.lock: it is no longer recovering. */
void mount_publish(struct mount *mount);

#endif
