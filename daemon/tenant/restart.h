/* SPDX-License-Identifier: Apache-2.0 */
/* When a living daemon makes way for a successor. */
#ifndef TENANT_RESTART_H
#define TENANT_RESTART_H

#include "tenant/tenant.h"

/* Make way for @program, after saying so on @socket. It returns only if it refuses. */
int restart_run(struct tenant *tenant, const char *program, int socket, struct error *error);
/* From now on, also make way when Ceph evicts the client, if the mounts would survive. */
void restart_on_eviction(struct tenant *tenant);

#endif
