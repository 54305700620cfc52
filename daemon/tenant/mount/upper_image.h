/* SPDX-License-Identifier: Apache-2.0 */
/*
 * An upper layer borrows from the image that it was written over, so it is bound to that one: the
 * layer records the image, and the image store gets a hold.
 */
#ifndef TENANT_MOUNT_UPPER_IMAGE_H
#define TENANT_MOUNT_UPPER_IMAGE_H

#include "tenant/mount/mount.h"

/* Refuse a claimed upper layer that needs another image. The error does not name the layer. */
int upper_image_verify(struct mount *mount, struct error *error);
/* The same, and bind it. Call this before anything is written to the layer. */
int upper_image_bind(struct mount *mount, struct error *error);
/*
 * tenantctl rebase: bind the layer to the mount's image whatever it has recorded, or with lowerdir=
 * to none. Unless that is forced, its files must find there all that they borrow.
 */
int upper_image_rebase(struct mount *mount, int socket, struct error *error);

#endif
