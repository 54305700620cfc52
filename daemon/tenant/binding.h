/* SPDX-License-Identifier: Apache-2.0 */
/*
 * An upper layer borrows from the image that it was written over, so it is bound to that one: the
 * layer records the image, and the image's store gets a hold. Errors do not name the layer.
 */
#ifndef TENANT_BINDING_H
#define TENANT_BINDING_H

#include "tenant/mount.h"

/* All three take a mount that has claimed its upper layer. Refuse one that needs another image. */
int binding_verify(struct mount *mount, struct error *error);
/* The same, and bind it. Call this before anything is written to the layer. */
int binding_establish(struct mount *mount, struct error *error);
/*
 * Bind the layer to the mount's image whatever it has recorded, or with lowerdir= to none. Unless
 * @is_forced, its files must find there all that they borrow. @socket is the client's.
 */
int binding_move(struct mount *mount, bool is_forced, int socket, struct error *error);

#endif
