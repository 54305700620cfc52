/* SPDX-License-Identifier: Apache-2.0 */
/* tenantctl rebase: moving an upper layer that is not mounted to another image. */
#ifndef ADMIN_REBASE_H
#define ADMIN_REBASE_H

#include "tenant/tenant.h"

/* It takes @request, and sends the first reply. */
int rebase_run(struct tenant *tenant, struct message *request, int socket, struct error *error);

#endif
