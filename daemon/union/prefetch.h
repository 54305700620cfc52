/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Whoever waits for CephFS under tree_lock soon holds up the whole mount, since the next change
 * queues behind it and all others behind that. Yet a staged upper layer is to work during an outage.
 * So whoever uses a name or a listing first brings it into memory, without that lock.
 */
#ifndef UNION_PREFETCH_H
#define UNION_PREFETCH_H

#include "union/node.h"

/* Neither under tree_lock. An error is left for the operation itself to meet. */
void prefetch_name(struct node *dir, const char *name);
void prefetch_listing(struct node *dir);

#endif
