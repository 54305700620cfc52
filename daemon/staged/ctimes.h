/* SPDX-License-Identifier: Apache-2.0 */
/* The store's side of struct staged_ctimes. No lock is held. */
#ifndef STAGED_CTIMES_H
#define STAGED_CTIMES_H

#include "staged/batch.h"

/* The batch has been applied, and is about to be dropped. */
void ctimes_keep(struct staged *store, const struct batch *batch);
/* @attr has just been read from CephFS. */
void ctimes_recall(struct staged *store, struct attr *attr);

#endif
