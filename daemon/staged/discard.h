/* SPDX-License-Identifier: Apache-2.0 */
/* Making room in a full pool. */
#ifndef STAGED_DISCARD_H
#define STAGED_DISCARD_H

#include "staged/state.h"

/* Free the data of the files that the backlog deletes. For the applier, under staged.lock. */
void discard_deleted(struct staged *store);

#endif
