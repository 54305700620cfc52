// SPDX-License-Identifier: Apache-2.0
/*
 * An append's retry note is one more than where the file ended when it began. A successor that gets
 * the request again must find out whether the bytes went in, though others may have appended since.
 */
#include "volume/file/append.h"

#include <string.h>
#include <sys/param.h>

#include "base/log.h"
#include "store/local/local.h"
#include "volume/file/lease.h"
#include "volume/recover/redo.h"

/* In place of a retry note in CephFS: all the bytes have been written, and are in the journal. */
#define APPENDED UINT64_MAX

static void keep_descriptor(struct vhandle *handle)
{
	const struct volume *volume = handle->node->volume;
	const struct volume_keeper *keeper = &volume->keeper;

	if (!volume->section || handle->is_kept)
		return;
	handle->cell->was_kept = true;
	handle->is_kept = !keeper->keep(keeper->context, handle->cell->id, store_fd(handle->file));
}

void append_close(struct vhandle *handle)
{
	const struct volume_keeper *keeper = &handle->node->volume->keeper;

	if (handle->cell->was_kept)
		keeper->drop(keeper->context, handle->cell->id);
}

/* The write itself moves the descriptor from the position 0, and the keeper has a copy of that. */
static ssize_t append_locally(const struct vfile *open, const struct tree_write *write)
{
	int fd = store_fd(open->file);
	off_t end;

	write->set_retry_note(0);
	keep_descriptor(open->handle);
	end = lseek(fd, 0, SEEK_END);
	if (end < 0 || lseek(fd, 0, SEEK_SET))
		return -errno;
	write->set_retry_note(end + 1);
	return local_append(fd, write->bytes, write->size);
}

static ssize_t append_locally_again(const struct vfile *open, const struct tree_write *write)
{
	const struct volume_keeper *keeper = &open->ref.node->volume->keeper;
	autoclose int fd = keeper->fetch(keeper->context, open->handle->cell->id);
	off_t position = fd < 0 ? -1 : lseek(fd, 0, SEEK_CUR);
	struct attr attr;
	uint64_t done;
	ssize_t rest;

	if (position <= 0)
		return position ? -EIO : append_locally(open, write);
	done = position - (write->retry_note - 1);
	if (done >= write->size)
		return (ssize_t)write->size;
	/* The death has cut the write short. The rest must not come after another's bytes. */
	if (store_stat(open->ref.obj, &attr) || attr.size != (uint64_t)position)
		return (ssize_t)done;
	rest = local_append(fd, (const char *)write->bytes + done, write->size - done);
	return (ssize_t)done + (rest < 0 ? 0 : rest);
}

static ssize_t write_in_cephfs(const struct vfile *open, const struct tree_write *write,
			       bool appends)
{
	ssize_t done = vredo_write(open, write, appends);

	if (done == (ssize_t)write->size)
		write->set_retry_note(APPENDED);
	return done;
}

/* Whether @stored is what a write of @bytes may leave when it is cut short. */
static bool is_torn(const char *stored, const char *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++)
		if (stored[i] && stored[i] != bytes[i])
			return false;
	return true;
}

static bool is_blank(const char *stored, size_t size)
{
	return !*stored && !memcmp(stored, stored + 1, size - 1);
}

/* The dead client never sent the ctime of a write in progress, so a later one is another's. */
void append_inherit(struct vnode *node)
{
	const struct redo_marks *marks = &node->cell->marks;
	autoput struct store_obj *obj = NULL;
	struct attr attr;

	if (!node->volume->tree.is_shared || !marks->latest || marks->until)
		return;
	if (!vnode_open(node, &obj) && !store_stat(obj, &attr))
		node->cell->was_overtaken = nanoseconds_of(attr.ctime) > marks->latest;
}

/* The predecessor had the lease, so whatever it has written is right at the old end. */
static ssize_t append_in_cephfs_again(const struct vfile *open, struct tree_write write)
{
	const struct vnode *node = open->ref.node;
	autofree char *tail = malloc(2 * write.size);
	struct attr attr;
	int err = tail ? store_stat(open->ref.obj, &attr) : -ENOMEM;
	bool has_others;
	ssize_t size;

	if (err)
		return err;
	write.offset = write.retry_note - 1;
	size = store_read(open->file, tail, 2 * write.size, write.offset);
	if (size < 0)
		return size;
	has_others =
		node->cell->was_overtaken || nanoseconds_of(attr.mtime) > node->volume->last_death;
	/*
	 * The last bytes are those of the last writer, even if they are the same as these. But a
	 * size that has reached the MDS without its bytes leaves zeros, and those are nobody
	 * else's.
	 */
	if (!size || (has_others && (size_t)size <= write.size && !is_blank(tail, size)))
		return write_in_cephfs(open, &write, true);
	if ((size_t)size < write.size || memcmp(tail, write.bytes, write.size) != 0) {
		bool is_own = is_torn(tail, write.bytes, MIN((size_t)size, write.size));

		return write_in_cephfs(open, &write, !is_own);
	}
	/* Others are appending these same bytes, so nothing tells whose the first are. */
	if (has_others && (size_t)size == 2 * write.size &&
	    !memcmp(tail + write.size, write.bytes, write.size)) {
		log_error("cannot tell whether an append to a volume outlived the daemon");
		return -EIO;
	}
	return (ssize_t)write.size;
}

ssize_t append_write(const struct vfile *open, const struct tree_write *write)
{
	autolease struct lease *lease = NULL;
	int err;

	if (volume_traits(open->ref.node->volume).has_fds)
		return write->retry_note ? append_locally_again(open, write) :
					   append_locally(open, write);
	if (write->retry_note == APPENDED)
		return (ssize_t)write->size;
	err = lease_get(open->ref.node, &lease);
	if (err)
		return err;
	return write->retry_note ? append_in_cephfs_again(open, *write) :
				   write_in_cephfs(open, write, true);
}
