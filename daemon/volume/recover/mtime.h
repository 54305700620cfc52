/* SPDX-License-Identifier: Apache-2.0 */
/* Putting back the mtimes that the MDS moved when a predecessor died. See tree/kept_mtime.h. */
#ifndef VOLUME_RECOVER_MTIME_H
#define VOLUME_RECOVER_MTIME_H

#include "volume/node.h"

/* Under vnode.lock, once the mtime has been set to that of @attr. */
void vmtime_keep(struct vnode *node, const struct attr *attr);
/* For each node of a predecessor. */
void vmtime_inherit(struct vnode *node);
/* Before the object is used. Returns whether its mtime may have been put back just now. */
bool vmtime_restore(struct vnode *node, struct store_obj *obj);
/* At a checkpoint, for some of the nodes that nobody has used yet. */
void vmtime_restore_some(struct volume *volume);

#endif
