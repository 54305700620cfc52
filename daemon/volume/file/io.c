// SPDX-License-Identifier: Apache-2.0
#include "volume/file/io.h"

#include <fcntl.h>

#include "tree/change.h"
#include "volume/attr.h"
#include "volume/file/append.h"
#include "volume/recover/redo.h"

ssize_t volume_read(struct tree *tree, struct tree_file file, void *buffer, size_t size,
		    uint64_t offset)
{
	autovfile struct vfile open = { 0 };
	int err = vfile_get(volume_of(tree), file, &open);

	return err ?: store_read(open.file, buffer, size, offset);
}

static ssize_t write_in_place(const struct vfile *open, const struct tree_write *write)
{
	if (volume_traits(open->ref.node->volume).buffers_writes)
		return vredo_write(open, write, false);
	/* A write through a mapping takes no privileges from a file. */
	if (!write->flags && change_is_privileged(open->ref.obj))
		return change_write_quietly(open->file, write->bytes, write->size, write->offset);
	return store_write(open->file, write->bytes, write->size, write->offset);
}

/* Under vnode.lock. It reports an earlier write's error, once. */
static int sync_file(const struct vfile *open, bool data_only)
{
	struct vnode *node = open->ref.node;
	int err = node->writer ? 0 : store_fsync(open->file, data_only);

	vredo_write_back_locked(node);
	return atomic_exchange(&node->cell->write_error, 0) ?: err;
}

ssize_t volume_write(struct tree *tree, const struct tree_caller *caller, struct tree_file file,
		     const struct tree_write *write)
{
	/* The kernel's idea of the end may be out of date. */
	bool appends = tree->is_shared && (write->flags & O_APPEND), is_direct;
	autovfile struct vfile open = { 0 };
	ssize_t done = vfile_get(volume_of(tree), file, &open);

	if (done)
		return done;
	if (!open.handle)
		return -EBADF;
	is_direct = open.handle->cell->is_direct && write->flags;
	guard(&open.ref.node->lock);
	done = is_direct ? attr_drop_privileges(&open.ref, caller) : 0;
	if (done)
		return done;
	done = appends ? append_write(&open, write) : write_in_place(&open, write);
	/* For a direct write the kernel sends no FSYNC. */
	if (done > 0 && is_direct && (write->flags & O_DSYNC))
		return sync_file(&open, false) ?: done;
	return done;
}

int volume_allocate(struct tree *tree, struct tree_file file, int mode, uint64_t offset,
		    uint64_t length)
{
	autovfile struct vfile open = { 0 };
	int err = vfile_get(volume_of(tree), file, &open);

	if (err)
		return err;
	guard(&open.ref.node->lock);
	err = vredo_before_setattr(&open.ref) ?: store_allocate(open.file, mode, offset, length);
	open.ref.node->cell->touched_at = volume_now();
	return err ?: store_barrier(open.ref.obj);
}

int64_t volume_seek(struct tree *tree, struct tree_file file, uint64_t offset, int whence)
{
	autovfile struct vfile open = { 0 };

	return vfile_get(volume_of(tree), file, &open) ?: store_seek(open.file, offset, whence);
}

int volume_fsync(struct tree *tree, struct tree_file file, bool data_only)
{
	struct volume *volume = volume_of(tree);
	autovfile struct vfile open = { 0 };
	autovref struct vref dir = { 0 };
	int err = vref_get(volume, file.id, &dir);

	if (err)
		return err;
	if (S_ISDIR(dir.node->mode))
		return store_sync_dir(dir.obj);
	err = vfile_get(volume, file, &open);
	if (err)
		return err;
	guard(&open.ref.node->lock);
	return sync_file(&open, data_only);
}
