/* SPDX-License-Identifier: Apache-2.0 */
/* Open files. A killed caller's request may still use one after the kernel has closed it. */
#ifndef VOLUME_FILE_HANDLE_H
#define VOLUME_FILE_HANDLE_H

#include "volume/node.h"

struct vhandle {
	struct table_link link; /* volume.lock; the key is its id */
	atomic_uint refs;
	struct vnode *node;
	struct handle_cell *cell;
	uint64_t stamp; /* of the file, when it was opened */
	bool is_kept; /* vnode.lock; the keeper has a copy of @file */
	/* vnode.lock, to set it. In an inherited handle it is NULL until it is needed. */
	struct store_file *_Atomic file;
};

/* An open file, for the length of a call. */
struct vfile {
	struct vref ref;
	struct vhandle *handle; /* NULL for the handle 0 */
	struct store_file *file;
};

#define autovhandle cleanup(vhandle_put)
#define autovfile cleanup(vfile_put)

/* NULL if there is none. */
struct vhandle *vhandle_get(struct volume *volume, uint64_t id);
/* *@handle may be NULL. The last one may wait for the store, and takes the node's locks. */
void vhandle_put(struct vhandle **handle);
/* It takes a predecessor's @cell. */
int vhandle_restore(struct volume *volume, struct handle_cell *cell);
/* Set is_broken in the writers of the files that have lost writes. No request is in progress. */
void vhandle_break_writers(struct volume *volume);
/* Likewise, those through which the owner of @lost has taken range locks on its node. */
void vhandle_break_owner(struct volume *volume, struct lock_cell lost);
/* Close all of them. Returns the first error. */
int vhandle_close_all(struct volume *volume);
int vfile_get(struct volume *volume, struct tree_file file, struct vfile *out);
void vfile_put(struct vfile *file);

int volume_open(struct tree *tree, uint64_t id, int flags, struct tree_opened *opened);
int volume_flush(struct tree *tree, struct tree_file file, uint64_t owner);
void volume_close(struct tree *tree, struct tree_file file, uint64_t flock_owner);

#endif
