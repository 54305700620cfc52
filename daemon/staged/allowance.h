/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What CephFS will still take, once it has the backlog. A thread of its own asks, so that changes go
 * on while the cluster is down. The calls need staged.lock.
 */
#ifndef STAGED_ALLOWANCE_H
#define STAGED_ALLOWANCE_H

#include "staged/state.h"

void allowance_init(struct allowance *allowance);
/* A record has changed an inode from @before to @after. */
void allowance_count(struct allowance *allowance, const struct attr *before,
		     const struct attr *after);
/* A batch has been applied. @turnover is what had been counted at its end. */
void allowance_note_applied(struct allowance *allowance, const struct turnover *turnover);
/* Have its thread ask CephFS, unless it has lately. */
void allowance_refresh(struct staged *store);

/* These drop the lock. Ask CephFS now, on this thread. */
int allowance_read(struct staged *store);
void allowance_run(struct staged *store);

/* These two may drop it, for a second at most. */
bool allowance_has(struct staged *store, enum store_resource resource, uint64_t amount);
/* Whether an inode may have @size bytes of xattrs, with their names. */
bool allowance_fits_xattrs(struct staged *store, size_t size);

#endif
