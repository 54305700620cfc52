/* SPDX-License-Identifier: Apache-2.0 */
/* Keeping a store's backlog within its share of the tenant's limit. The calls need staged.lock. */
#ifndef STAGED_PACE_H
#define STAGED_PACE_H

#include "staged/state.h"

/* What a delta counts for, with its inode and its names. */
#define DELTA_BYTES 1024

/* After the backlog has grown or shrunk. */
void pace_count(struct staged *store);
uint64_t pace_share(const struct staged *store);
/* Whether it is so large that the applier must not wait. */
bool pace_is_pressed(const struct staged *store);
/* How much it may grow before changes are delayed. */
uint64_t pace_room(const struct staged *store);
/* Whether it is so large that changes are delayed. */
bool pace_is_slowed(const struct staged *store);

/* These two may drop the lock. As staged_pace(), for a change of about @size bytes. */
int pace_change(struct staged *store, size_t size, bool may_free);
int pace_large_write(struct staged *store, size_t size);

#endif
