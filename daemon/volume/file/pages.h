/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Keeping the kernel's pages of an open file true in close-to-open. The kernel drops them when it
 * sees another size or mtime. A change that leaves both shows only in the file's stamp.
 */
#ifndef VOLUME_FILE_PAGES_H
#define VOLUME_FILE_PAGES_H

#include "volume/node.h"

/* Differs once the file may have other bytes. 0 if that cannot be told. */
uint64_t pages_stamp(const struct volume *volume, const struct attr *attr);
/* Before @attr goes to the kernel, for a lookup or a getattr. */
void pages_check(struct vnode *node, const struct attr *attr);
/* The same for a setattr, after which the kernel takes the new mtime and keeps its pages. */
void pages_mark_stale(struct vnode *node, const struct attr *attr);
/* After a lock was taken. Whether the pages must go, though the kernel will see no reason. */
bool pages_are_stale(struct volume *volume, uint64_t id);
/* It waits until the kernel has dropped them, so no thread of the pool may call it. */
void pages_drop(struct volume *volume, uint64_t id);

#endif
