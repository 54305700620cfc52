/* SPDX-License-Identifier: Apache-2.0 */
/* Taking over a predecessor's mounts. */
#ifndef CONTROL_RECOVER_H
#define CONTROL_RECOVER_H

#include "control/tenant.h"

/* It waits a moment for the mounts. Those that take longer go on in the background. */
int recover_start(struct tenant *tenant, struct error *error);

#endif
