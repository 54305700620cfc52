/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Recording the writes that a remote store's client may still buffer. To settle a file is to sync
 * it, after which its records no longer count. Every other change goes to the store at once.
 */
#ifndef VOLUME_REDO_H
#define VOLUME_REDO_H

#include "volume/handle.h"

/* Under vnode.lock. With @appends it writes at the end, wherever that is by now. */
ssize_t vredo_write(const struct vfile *open, const struct tree_write *write, bool appends);
/* Under vnode.lock. A failure is kept for vredo_take_error(). */
void vredo_write_back_locked(struct vnode *node);
/* With @only, just if that handle is the one that it would take. */
void vredo_sync(struct vnode *node, const struct vhandle *only);
/* Before a change of its names or xattrs, which a successor could take for another client's. */
void vredo_before_change(struct vnode *node);
/* Before it gets a new name, which CephFS would keep though it lost the data. NULL is accepted. */
int vredo_before_naming(struct vnode *node);
/* Under vnode.lock, before a change of size or times: settle it in every mount of this daemon. */
int vredo_make_way(const struct vref *ref);
int vredo_take_error(struct vnode *node);
/* Settle every file, and release the journal. */
int volume_checkpoint(struct tree *tree);

int64_t vredo_nanoseconds(struct timespec time);

#endif
