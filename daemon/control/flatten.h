/* SPDX-License-Identifier: Apache-2.0 */
/* Serving "tenantctl flatten". */
#ifndef CONTROL_FLATTEN_H
#define CONTROL_FLATTEN_H

#include "control/tenant.h"

/* Of the mount that has @device. Progress goes to @socket, and a caller who hangs up ends it. */
int flatten_mount(struct tenant *tenant, dev_t device, int socket, struct error *error);

#endif
