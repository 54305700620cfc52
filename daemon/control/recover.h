/* SPDX-License-Identifier: Apache-2.0 */
/* Taking over a predecessor's mounts. */
#ifndef CONTROL_RECOVER_H
#define CONTROL_RECOVER_H

#include "control/tenant.h"

/* It lists the mounts as recovering, and goes on in the background. */
int recover_start(struct tenant *tenant, struct error *error);

#endif
