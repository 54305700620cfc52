/* SPDX-License-Identifier: Apache-2.0 */
/* Getting a store's pending records back, from a predecessor's memory or from the log. */
#ifndef STAGED_RECOVER_H
#define STAGED_RECOVER_H

#include "staged/state.h"

/* These run before any thread does, and take staged.lock themselves. Read the log into the spool. */
int recover_log(struct staged *store, struct error *error);
/* For a layer that has no log: -EEXIST if the work area has records of another layer. */
int recover_check_area(struct staged *store, struct error *error);
/* Build the view and the batches from the spool. */
int recover_view(struct staged *store, struct error *error);
/* After both: the lost host may have written bulk data that its log does not name. */
int recover_streams(struct staged *store);

#endif
