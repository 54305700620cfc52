/* SPDX-License-Identifier: Apache-2.0 */
/* tenantctl restart */
#ifndef TENANTCTL_RESTART_H
#define TENANTCTL_RESTART_H

#include "base/error.h"

/* Move the tenant's mounts to the daemon that is installed beside this program. */
int restart_run(const char *tenant, struct error *error);

#endif
