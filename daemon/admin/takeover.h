/* SPDX-License-Identifier: Apache-2.0 */
/* Freeing layers in CephFS from an owner that cannot release them. */
#ifndef ADMIN_TAKEOVER_H
#define ADMIN_TAKEOVER_H

#include "tenant/tenant.h"

/* It takes @request. @text, which the caller frees, has a line for each layer. */
int takeover_run(struct tenant *tenant, struct message *request, char **text, struct error *error);

#endif
