/* SPDX-License-Identifier: Apache-2.0 */
/* tenantctl check: finding and repairing damage in an upper layer that is not mounted. */
#ifndef TENANTCTL_CHECK_H
#define TENANTCTL_CHECK_H

#include "base/error.h"

/* The arguments start with the verb. -EUCLEAN: it checked the whole layer, and damage remains. */
int check_run(int argc, char **argv, struct error *error);

#endif
