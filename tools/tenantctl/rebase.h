/* SPDX-License-Identifier: Apache-2.0 */
/* tenantctl rebase: moving an upper layer to another image. */
#ifndef TENANTCTL_REBASE_H
#define TENANTCTL_REBASE_H

#include "base/error.h"

int rebase_run(int argc, char **argv, struct error *error);

#endif
