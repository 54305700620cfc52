/* SPDX-License-Identifier: Apache-2.0 */
/* tenantctl run: one process that lasts as long as a tenant, for a service manager to watch. */
#ifndef TENANTCTL_SUPERVISE_H
#define TENANTCTL_SUPERVISE_H

#include "base/error.h"

int supervise_run(int argc, char **argv, struct error *error);

#endif
