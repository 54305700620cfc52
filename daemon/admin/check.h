/* SPDX-License-Identifier: Apache-2.0 */
/* Checking an upper layer for tenantctl. */
#ifndef ADMIN_CHECK_H
#define ADMIN_CHECK_H

#include "tenant/tenant.h"

/* It takes @request, and stops if @socket's peer goes. The caller frees @text, which is JSON. */
int check_run(struct tenant *tenant, struct message *request, int socket, char **text,
	      struct error *error);

#endif
