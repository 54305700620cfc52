/* SPDX-License-Identifier: Apache-2.0 */
/* Taking over a predecessor's mounts. */
#ifndef TENANT_MOUNT_RECOVER_H
#define TENANT_MOUNT_RECOVER_H

#include "tenant/tenant.h"

/* List the mounts and connect to Ceph, in the background, while the daemon is still starting. */
int recover_start(struct tenant *tenant, struct error *error);

/* Once it has started. This waits a moment for the mounts, and slower ones go on alone. */
void recover_finish(struct tenant *tenant);

#endif
