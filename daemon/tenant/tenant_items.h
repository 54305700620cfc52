/* SPDX-License-Identifier: Apache-2.0 */
/* What a daemon leaves with its keeper for the tenant as a whole, and a successor takes up. */
#ifndef TENANT_TENANT_ITEMS_H
#define TENANT_TENANT_ITEMS_H

#include "tenant/tenant.h"

/*
 * First of all in a successor: get the ledger, the run-time directory and the predecessor's
 * configuration. Returns the control socket.
 */
int tenant_items_inherit(struct tenant *tenant, struct error *error);
/* As fusebpf_new(), but a successor takes up what its predecessor has left. */
int tenant_items_load_fast_path(struct tenant *tenant, const struct fusebpf_options *options);
/* Once the daemon has started. A first one starts the keeper, and lacks failover if that fails. */
void tenant_items_put(struct tenant *tenant, int listener);

#endif
