/* SPDX-License-Identifier: Apache-2.0 */
#ifndef VOLUME_RECOVER_REPLAY_H
#define VOLUME_RECOVER_REPLAY_H

#include "volume/node.h"

/*
 * Redo a predecessor's writes, once its locks are retaken. A file for which that is not safe gets
 * vnode_cell.has_lost_writes, unless the store has them all.
 */
int replay_writes(struct volume *volume, const struct volume_setup *setup);

#endif
