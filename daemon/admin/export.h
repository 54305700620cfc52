/* SPDX-License-Identifier: Apache-2.0 */
/* Sending an upper layer that is not mounted as the members of an OCI layer. */
#ifndef ADMIN_EXPORT_H
#define ADMIN_EXPORT_H

#include "tenant/tenant.h"

/* It takes @request, and sends all but the last reply. */
int export_run(struct tenant *tenant, struct message *request, int socket, struct error *error);

#endif
