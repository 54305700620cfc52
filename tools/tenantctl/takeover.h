/* SPDX-License-Identifier: Apache-2.0 */
/* tenantctl takeover: fencing the owner of a layer in CephFS. */
#ifndef TENANTCTL_TAKEOVER_H
#define TENANTCTL_TAKEOVER_H

#include "base/error.h"

/* The arguments start with the verb. */
int takeover_run(int argc, char **argv, struct error *error);

#endif
