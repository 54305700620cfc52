/* SPDX-License-Identifier: Apache-2.0 */
/*
 * An upper layer borrows from the image that it was written over, so it is bound to that one: the
 * layer records the image, and the image's store gets a hold. Errors do not name the layer.
 */
#ifndef TENANT_MOUNT_UPPER_IMAGE_H
#define TENANT_MOUNT_UPPER_IMAGE_H

#include "tenant/mount/mount.h"

/* All three take a mount that has claimed its upper layer. Refuse one that needs another image. */
int upper_image_verify(struct mount *mount, struct error *error);
/* The same, and bind it. Call this before anything is written to the layer. */
int upper_image_bind(struct mount *mount, struct error *error);
/*
 * Bind the layer to the mount's image whatever it has recorded, or with lowerdir= to none. Unless
 * @is_forced, its files must find there all that they borrow. @socket is the client's.
 */
int upper_image_rebase(struct mount *mount, bool is_forced, int socket, struct error *error);

#endif
