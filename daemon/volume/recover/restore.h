/* SPDX-License-Identifier: Apache-2.0 */
#ifndef VOLUME_RECOVER_RESTORE_H
#define VOLUME_RECOVER_RESTORE_H

#include "volume/node.h"

/* Build the tables from what the section has inherited. No I/O. */
int restore_tables(struct volume *volume);
/* Once the volume is claimed: finish renames, retake locks and redo writes. */
int restore_store(struct volume *volume, const struct volume_setup *setup);

#endif
