/* SPDX-License-Identifier: Apache-2.0 */
/* tenantctl warm: loading an image before its first use. */
#ifndef TENANTCTL_WARM_H
#define TENANTCTL_WARM_H

#include "base/error.h"

/* @argv starts with the verb. */
int warm_run(int argc, char **argv, struct error *error);

#endif
