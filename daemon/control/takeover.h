/* SPDX-License-Identifier: Apache-2.0 */
/* Freeing layers in CephFS from an owner that cannot release them. */
#ifndef CONTROL_TAKEOVER_H
#define CONTROL_TAKEOVER_H

#include "proto/message.h"
#include "control/tenant.h"

/* It takes @request. @text, which the caller frees, has a line for each layer. */
int takeover_run(struct tenant *tenant, struct message *request, char **text, struct error *error);

#endif
