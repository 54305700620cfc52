/* SPDX-License-Identifier: Apache-2.0 */
/* Opening a mount's layers, before the kernel knows of it. */
#ifndef TENANT_MOUNT_PREPARE_H
#define TENANT_MOUNT_PREPARE_H

#include "tenant/mount/mount.h"

/*
 * It takes @request, which is a PREPARE or like one. Then serve the mount, or discard it.
 * A job stops applying the layer's log once the socket @client hangs up. A mount passes -1.
 */
int mount_prepare(struct tenant *tenant, struct message *request, int client, struct mount **out,
		  struct error *error);

/* These two for an inherited mount. The first may be tried again and again. */
int mount_connect(struct mount *mount, struct error *error);
int mount_reopen(struct mount *mount, struct error *error);

#endif
