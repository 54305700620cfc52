/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Recording in the journal the writes that a store which buffers_writes may not have sent yet. Once
 * a file is written back, its records no longer count. Every other change goes to the store at
 * once.
 */
#ifndef VOLUME_RECOVER_REDO_H
#define VOLUME_RECOVER_REDO_H

#include "volume/file/handle.h"

/* Under vnode.lock. With @appends it writes at the end, wherever that is by now. */
ssize_t vredo_write(const struct vfile *open, const struct tree_write *write, bool appends);
/* Under vnode.lock. A failure is kept in vnode_cell.write_error. */
void vredo_write_back_locked(struct vnode *node);
/* The same without the lock. With @only, just if the latest write came through that handle. */
void vredo_write_back(struct vnode *node, const struct vhandle *only);
/* Before a change of its names or xattrs, which a successor could take for another client's. */
void vredo_before_change(struct vnode *node);
/* Before it gets a new name, which CephFS would keep though it lost the data. NULL is accepted. */
int vredo_before_naming(struct vnode *node);
/* Under vnode.lock, before a change of size or times: write it back in all of our mounts. */
int vredo_before_setattr(const struct vref *ref);
/* Write back every file, and release the journal. */
int volume_checkpoint(struct tree *tree);

#endif
