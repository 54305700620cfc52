/* SPDX-License-Identifier: Apache-2.0 */
/* tenantctl export */
#ifndef TENANTCTL_EXPORT_H
#define TENANTCTL_EXPORT_H

#include "base/error.h"

/* The arguments start with the verb. It returns only on failure. */
int export_run(char **argv, struct error *error);

#endif
