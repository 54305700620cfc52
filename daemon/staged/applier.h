/* SPDX-License-Identifier: Apache-2.0 */
/* When batches are applied. */
#ifndef STAGED_APPLIER_H
#define STAGED_APPLIER_H

#include "staged/state.h"

/* The applier's thread, under staged.lock. */
void applier_run(struct staged *store);

#endif
