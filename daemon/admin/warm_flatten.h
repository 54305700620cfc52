/* SPDX-License-Identifier: Apache-2.0 */
/* Long jobs on one mount, for a client that watches their progress and may hang up. */
#ifndef ADMIN_WARM_FLATTEN_H
#define ADMIN_WARM_FLATTEN_H

#include "tenant/tenant.h"

/* @request is a FLATTEN or a WARM. Progress goes to @socket, and the caller sends the reply. */
int warm_flatten_run(struct tenant *tenant, const struct message *request, int socket,
		     struct error *error);

#endif
