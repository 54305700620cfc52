/* SPDX-License-Identifier: Apache-2.0 */
/* `tenantctl top`: rates by tenant and container. */
#ifndef TENANTCTL_TOP_H
#define TENANTCTL_TOP_H

#include "base/error.h"

/* The arguments start with the verb. */
int top_run(int argc, char **argv, struct error *error);

#endif
