/* SPDX-License-Identifier: Apache-2.0 */
/* Appending to a file of a shared volume: at its true end, and once across a failover. */
#ifndef VOLUME_FILE_APPEND_H
#define VOLUME_FILE_APPEND_H

#include "volume/file/handle.h"

/* Under vnode.lock. */
ssize_t append_write(const struct vfile *open, const struct tree_write *write);
/* For each node of a predecessor, before its writes are redone. */
void append_inherit(struct vnode *node);
/* When the handle ends. */
void append_close(struct vhandle *handle);

#endif
