/* SPDX-License-Identifier: Apache-2.0 */
/*
 * When a client dies, the MDS moves the mtime of a file that it had written up to that of the data.
 * So a successor puts back one that was set since: at the file's first use, or at a checkpoint.
 */
#ifndef VOLUME_MEND_H
#define VOLUME_MEND_H

#include "volume/node.h"

/* Under vnode.lock, once the mtime has been set to that of @attr. */
void mend_note(struct vnode *node, const struct attr *attr);
/* For each node of a predecessor. */
void mend_inherit(struct vnode *node);
/* Before the object is used. Returns whether that may have changed it. */
bool mend_node(struct vnode *node, struct store_obj *obj);
void mend_some(struct volume *volume);

#endif
