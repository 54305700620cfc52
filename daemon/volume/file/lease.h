/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The sole right to append to a file in CephFS, among all tenantfs mounts. It costs a round trip to
 * take, so a mount keeps it for a few milliseconds, within which further appends are free.
 */
#ifndef VOLUME_FILE_LEASE_H
#define VOLUME_FILE_LEASE_H

#include "volume/node.h"

#define autolease cleanup(lease_put)

struct lease;

int leases_new(struct leases **out);
/* It accepts NULL. No lease is in use. */
void leases_free(struct leases *leases);

/* Under vnode.lock. It waits for other mounts. */
int lease_get(struct vnode *node, struct lease **out);
/* *@lease may be NULL. */
void lease_put(struct lease **lease);

#endif
