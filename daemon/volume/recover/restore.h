/* SPDX-License-Identifier: Apache-2.0 */
/* Taking over a volume from a predecessor. */
#ifndef VOLUME_RECOVER_RESTORE_H
#define VOLUME_RECOVER_RESTORE_H

#include "volume/node.h"

/* Build the tables from what the section has inherited. No I/O. */
int restore_tables(struct volume *volume);
/* Once the volume is claimed: finish renames, retake locks and redo writes. */
int restore_store(struct volume *volume, const struct volume_setup *setup);

/*
 * replay.c. Redo a predecessor's writes, once its locks are retaken. A file for which that is not
 * safe gets vnode_cell.has_lost_writes, unless the store has them all.
 */
int replay_writes(struct volume *volume, const struct volume_setup *setup);

#endif
