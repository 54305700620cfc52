// SPDX-License-Identifier: Apache-2.0
#include "volume/file/handle.h"

#include <fcntl.h>
#include <string.h>

#include "base/log.h"
#include "volume/file/append.h"
#include "volume/file/pages.h"
#include "volume/locks/lock.h"
#include "volume/names/hidden.h"
#include "volume/publish.h"
#include "volume/recover/redo.h"

struct vhandle *vhandle_get(struct volume *volume, uint64_t id)
{
	struct table_link *link;
	struct vhandle *handle;

	guard(&volume->lock);
	link = table_find(&volume->handles, id);
	if (!link)
		return NULL;
	handle = container_of(link, struct vhandle, link);
	handle->refs++;
	/* Its open has ended, so the kernel has dropped any older pages by now. */
	handle->node->cached_stamp = handle->stamp;
	return handle;
}

static int revalidate(const struct vref *ref, struct vhandle *handle, struct tree_opened *opened)
{
	struct volume *volume = ref->node->volume;
	struct attr attr;
	int err = vref_stat(ref, &attr);

	if (err)
		return err;
	handle->stamp = pages_stamp(volume, &attr);
	pthread_mutex_lock(&volume->lock);
	opened->keeps_pages = handle->stamp && handle->stamp == ref->node->cached_stamp;
	pthread_mutex_unlock(&volume->lock);
	if (!opened->keeps_pages)
		volume->kernel.expire(volume->kernel.context, ref->node->cell->id);
	return 0;
}

static void enter(struct vhandle *handle)
{
	struct vnode *node = handle->node;
	struct volume *volume = node->volume;

	if (handle->cell->is_writable)
		vpublish_suspend(node);
	guard(&node->lock);
	node->lacks_capability = false;
	guard(&volume->lock);
	node->refs++;
	node->opens++;
	handle->refs = 1;
	handle->cell->id = handle->cell->id ?: ++volume->last_id;
	cell_show(handle->cell, CELL_HANDLE);
	table_add(&volume->handles, &handle->link, handle->cell->id);
}

int vhandle_restore(struct volume *volume, struct handle_cell *cell)
{
	autoput_vnode struct vnode *node = NULL;
	struct vhandle *handle = NULL;

	if (!vnode_get(volume, cell->node, &node))
		handle = calloc(1, sizeof(*handle));
	if (!handle) {
		cell_free(volume->section, cell);
		return node ? -ENOMEM : 0;
	}
	handle->node = node;
	handle->cell = cell;
	enter(handle);
	return 0;
}

static void break_if_writes_lost(struct table_link *link, void *context)
{
	struct vhandle *handle = container_of(link, struct vhandle, link);

	(void)context;
	if (handle->cell->is_writable && handle->node->cell->has_lost_writes)
		handle->cell->is_broken = true;
}

void vhandle_break_writers(struct volume *volume)
{
	table_visit(&volume->handles, break_if_writes_lost, NULL);
}

static void break_if_lock_lost(struct table_link *link, void *context)
{
	struct handle_cell *cell = container_of(link, struct vhandle, link)->cell;
	const struct lock_cell *lost = context;

	if (cell->node == lost->node && cell->range_owner == lost->owner)
		cell->is_broken = true;
}

void vhandle_break_owner(struct volume *volume, struct lock_cell lost)
{
	table_visit(&volume->handles, break_if_lock_lost, &lost);
}

static int open_handle(const struct vref *ref, int flags, struct vhandle *handle,
		       struct tree_opened *opened)
{
	const struct volume *volume = ref->node->volume;
	struct handle_cell *cell = handle->cell;
	struct store_file *file;
	int err;

	handle->node = ref->node;
	cell->node = ref->node->cell->id;
	cell->is_writable = (flags & O_ACCMODE) != O_RDONLY;
	/* Through its cache, the kernel would cut an append in two where it crosses a page. */
	cell->is_direct = volume->consistency == CONSISTENCY_STRICT ||
			  (volume->tree.is_shared && cell->is_writable && (flags & O_APPEND));
	*opened = (struct tree_opened){
		.direct = cell->is_direct,
		.keeps_pages = true,
		.needs_flush = cell->is_writable || volume->tree.keeps_range_locks,
	};
	err = volume->tree.is_shared ? revalidate(ref, handle, opened) : 0;
	err = err ?: store_open(ref->obj, cell->is_writable, &file);
	if (err)
		return err;
	handle->file = file;
	enter(handle);
	vpublish_node(ref, !cell->is_writable);
	opened->handle = cell->id;
	return 0;
}

int volume_open(struct tree *tree, uint64_t id, int flags, struct tree_opened *opened)
{
	struct vhandle *handle = calloc(1, sizeof(*handle));
	struct volume *volume = volume_of(tree);
	autovref struct vref ref = { 0 };
	int err;

	if (!handle)
		return -ENOMEM;
	handle->cell = cell_new(volume->section, sizeof(*handle->cell));
	err = handle->cell ? vref_get(volume, id, &ref) : -ENOMEM;
	err = err ?: open_handle(&ref, flags, handle, opened);
	if (err) {
		cell_free(volume->section, handle->cell);
		free(handle);
	}
	return err;
}

static int reopen(const struct vref *ref, struct vhandle *handle)
{
	struct store_file *file;
	struct attr attr;
	int err;

	guard(&ref->node->lock);
	if (handle->file)
		return 0;
	/* A direct write goes by the mode that was last seen. */
	err = vref_stat(ref, &attr) ?: store_open(ref->obj, handle->cell->is_writable, &file);
	if (!err)
		handle->file = file;
	return err;
}

int vfile_get(struct volume *volume, struct tree_file file, struct vfile *out)
{
	int err = vref_get(volume, file.id, &out->ref);

	if (err)
		return err;
	/* The opens that BPF has answered cannot be told apart. */
	if (!file.handle && out->ref.node->lost_flocks)
		return -EIO;
	if (!file.handle)
		return store_open(out->ref.obj, false, &out->file);
	out->handle = vhandle_get(volume, file.handle);
	if (!out->handle || out->handle->cell->is_broken)
		return -EIO;
	err = out->handle->file ? 0 : reopen(&out->ref, out->handle);
	out->file = out->handle->file;
	return err;
}

void vfile_put(struct vfile *file)
{
	if (!file->handle && file->file)
		store_close(file->file);
	vhandle_put(&file->handle);
	vref_put(&file->ref);
}

int volume_flush(struct tree *tree, struct tree_file file, uint64_t owner)
{
	struct volume *volume = volume_of(tree);
	autovhandle struct vhandle *handle = vhandle_get(volume, file.handle);

	if (!handle)
		return 0;
	if (handle->cell->is_writable && tree->is_shared)
		vredo_write_back(handle->node, NULL);
	lock_drop_owner(handle->node, owner, false);
	if (!handle->cell->is_writable)
		return 0;
	/* It stays for fsync, since this may be the close of a copy that nobody checks. */
	handle->node->has_told_error = handle->node->cell->write_error;
	return handle->node->cell->write_error;
}

/* It is no longer in the table. */
static int vhandle_free(struct vhandle *handle)
{
	struct vnode *node = handle->node;
	bool is_writable = handle->cell->is_writable;
	int err;

	vredo_write_back(node, handle);
	lock_drop_handle(node, handle->link.key);
	append_close(handle);
	err = handle->file ? store_close(handle->file) : 0;
	cell_free(node->volume->section, handle->cell);
	if (err)
		log_error("a file in a volume may have lost writes: %s", strerror(-err));
	pthread_mutex_lock(&node->volume->lock);
	if (!--node->opens && atomic_exchange(&node->has_told_error, false))
		node->cell->write_error = 0;
	if (node->obj)
		vnode_keep_object(node, node->obj);
	pthread_mutex_unlock(&node->volume->lock);
	hidden_unlink(node, false);
	if (is_writable)
		vpublish_resume(node);
	vnode_put(node);
	free(handle);
	return err;
}

void vhandle_put(struct vhandle **handle)
{
	if (*handle && !--(*handle)->refs)
		vhandle_free(*handle);
}

void volume_close(struct tree *tree, struct tree_file file, uint64_t flock_owner)
{
	struct volume *volume = volume_of(tree);
	autovhandle struct vhandle *handle = vhandle_get(volume, file.handle);
	autoput_vnode struct vnode *node = NULL;

	if (flock_owner && !vnode_get(volume, file.id, &node))
		lock_drop_owner(node, flock_owner, true);
	if (!handle)
		return;
	guard(&volume->lock);
	table_remove(&volume->handles, &handle->link);
	handle->refs--;
}

static void release(struct table_link *link, void *context)
{
	int *result = context;
	int err = vhandle_free(container_of(link, struct vhandle, link));

	*result = *result ?: err;
}

int vhandle_close_all(struct volume *volume)
{
	int result = 0;

	table_clear(&volume->handles, release, &result);
	return result;
}
