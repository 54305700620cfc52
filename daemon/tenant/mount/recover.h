/* SPDX-License-Identifier: Apache-2.0 */
/* Taking over a predecessor's mounts. */
#ifndef TENANT_MOUNT_RECOVER_H
#define TENANT_MOUNT_RECOVER_H

#include "tenant/tenant.h"

/* List the mounts and connect to Ceph, in the background, while the tenant is still opening. */
int recover_start(struct tenant *tenant, struct error *error);

/* Once it is open. It waits a moment for the mounts, and those that take longer go on alone. */
void recover_go_on(struct tenant *tenant);

#endif
