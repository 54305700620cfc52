/* SPDX-License-Identifier: Apache-2.0 */
/* tenantctl restart: moving a tenant's mounts to a new daemon. */
#ifndef TENANTCTL_RESTART_H
#define TENANTCTL_RESTART_H

#include "base/error.h"

/* Move the tenant's mounts to the daemon that is installed beside this program. */
int restart_run(const char *tenant, struct error *error);

#endif
