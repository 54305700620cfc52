/* SPDX-License-Identifier: Apache-2.0 */
/* Making room in a full pool. */
#ifndef STAGED_DISCARD_H
#define STAGED_DISCARD_H

#include "staged/state.h"

/*
 * Under staged.lock, after an attempt at shipping or applying. When the pool turns out to be full
 * and data is unshipped, an unshipped deletion may be half of a move by a program that has seen no
 * error. So cell.full_since is set to the position up to which deleted files keep their data.
 */
void discard_note_space(struct staged *store);
/* Free the data of the files that the backlog deletes. For the applier, under staged.lock. */
void discard_deleted(struct staged *store);

#endif
