/* SPDX-License-Identifier: Apache-2.0 */
/* Sending records to the log in CephFS. The calls need staged.lock. */
#ifndef STAGED_SHIP_H
#define STAGED_SHIP_H

#include "staged/state.h"

/* The shipper's thread. */
void ship_run(struct staged *store);
/* A record has been appended at @position. */
void ship_notice(struct staged *store, uint64_t position);
uint64_t ship_unshipped(const struct staged *store);

/* These two drop the lock while they wait. The records before @position are then durable. */
int ship_until(struct staged *store, uint64_t position, struct error *error);
/* Make the layer a plain one, unless it has pending records. */
int ship_end_log(struct staged *store, struct error *error);

#endif
