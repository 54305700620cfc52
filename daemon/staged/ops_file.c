// SPDX-License-Identifier: Apache-2.0
/* The contents of files: what pending batches have written, over the file in CephFS. */
#include <fcntl.h>
#include <string.h>
#include <sys/param.h>

#include "base/array.h"
#include "staged/admit.h"
#include "staged/append.h"
#include "staged/bulk.h"
#include "staged/ops.h"
#include "staged/pace.h"
#include "staged/stored.h"

#define LARGE_WRITE (32U << 10)

struct staged_file {
	struct store_file base;
	struct store_obj *obj;
	bool is_writable;
	struct store_file *_Atomic stored; /* for reading; opened at its first use */
};

struct range {
	uint64_t start, end;
};

struct reading {
	char *buffer;
	uint64_t offset; /* of the buffer in the file */
	struct range *stored; /* what has to come from CephFS, in order */
	size_t count;
	uint64_t cuts; /* of the file, when that was planned */
};

static struct staged_file *file_of(struct store_file *file)
{
	return container_of(file, struct staged_file, base);
}

int staged_open_file(struct store_obj *obj, bool writable, struct store_file **out)
{
	struct staged_file *file;

	if (!S_ISREG(inode_of(obj)->type))
		return -EIO;
	file = malloc(sizeof(*file));
	if (!file)
		return -ENOMEM;
	*file = (struct staged_file){ { &staged_ops, -1 },
				      store_get(obj),
				      .is_writable = writable };
	*out = &file->base;
	return 0;
}

int staged_close_file(struct store_file *file)
{
	if (file_of(file)->stored)
		store_close(file_of(file)->stored);
	store_put(file_of(file)->obj);
	free(file_of(file));
	return 0;
}

int staged_file_stat(struct store_file *file, struct attr *attr)
{
	return staged_stat(file_of(file)->obj, attr);
}

static int want_stored(struct reading *reading, uint64_t start, uint64_t end)
{
	struct range *range = reading->count ? &reading->stored[reading->count - 1] : NULL;

	if (!range || range->end != start) {
		range = array_push(&reading->stored, &reading->count);
		if (!range)
			return -ENOMEM;
		range->start = start;
	}
	range->end = end;
	return 0;
}

static int read_extent(struct reading *reading, struct staged *store, const struct extent *extent,
		       uint64_t start, uint64_t end)
{
	uint64_t source = extent->source + start - extent->start;
	char *to = reading->buffer + (start - reading->offset);

	if (extent->kind == EXTENT_HOLE)
		memset(to, 0, end - start);
	else if (extent->kind == EXTENT_LOGGED)
		spool_read(&store->records, source, to, end - start);
	else if (source >= store->bulk_shipped)
		spool_read(&store->bulk, source, to, end - start);
	else
		return want_stored(reading, start, end);
	return 0;
}

/* A range as it is after @delta, or without one as CephFS has it. */
static int read_pending(struct reading *reading, const struct delta *delta, uint64_t start,
			uint64_t end)
{
	size_t next = delta ? extents_find(&delta->extents, start) : 0;
	int err = 0;

	if (!delta)
		return want_stored(reading, start, end);
	for (uint64_t stop; !err && start < end; start = stop) {
		const struct extent *extent =
			next < delta->extents.count ? &delta->extents.items[next] : NULL;
		uint64_t kept = MIN(delta->cut, delta->old_attr.size);

		stop = extent ? MIN(extent->start, end) : end;
		if (extent && extent->start <= start) {
			stop = MIN(extent->end, end);
			err = read_extent(reading, delta->inode->store, extent, start, stop);
			next++;
		} else if (start >= kept) {
			memset(reading->buffer + (start - reading->offset), 0, stop - start);
		} else {
			stop = MIN(stop, kept);
			err = read_pending(reading, TAILQ_PREV(delta, delta_list, history), start,
					   stop);
		}
	}
	return err;
}

/* Returns how many bytes the file has there. */
static ssize_t plan_read(struct inode *inode, struct reading *reading, size_t size)
{
	int err;

	guard(&inode->store->lock);
	if (inode->store->broken || reading->offset >= inode->attr.size)
		return inode->store->broken;
	size = MIN(size, inode->attr.size - reading->offset);
	reading->cuts = inode->data.cuts;
	err = read_pending(reading, TAILQ_LAST(&inode->deltas, delta_list), reading->offset,
			   reading->offset + size);
	return err ? err : (ssize_t)size;
}

static bool was_cut(struct inode *inode, const struct reading *reading)
{
	guard(&inode->store->lock);
	return inode->data.cuts != reading->cuts;
}

static int open_stored(struct staged_file *file)
{
	autoput struct store_obj *obj = NULL;
	struct store_file *opened, *none = NULL;
	int err;

	if (file->stored)
		return 0;
	err = stored_find(inode_of(file->obj), &obj) ?: store_open(obj, false, &opened);
	if (!err && !atomic_compare_exchange_strong(&file->stored, &none, opened))
		store_close(opened);
	return err == -ENOENT ? -EIO : err;
}

/* The applier changes only what pending batches cover, so it does not disturb these ranges. */
static int read_stored(struct staged_file *file, const struct reading *reading)
{
	int err = reading->count ? open_stored(file) : 0;

	for (size_t i = 0; !err && i < reading->count; i++) {
		struct range range = reading->stored[i];
		char *to = reading->buffer + (range.start - reading->offset);
		ssize_t done = store_read(file->stored, to, range.end - range.start, range.start);

		if (done < 0)
			return (int)done;
		memset(to + done, 0, range.end - range.start - done);
	}
	return err;
}

ssize_t staged_read(struct store_file *file, void *buffer, size_t size, uint64_t offset)
{
	struct inode *inode = inode_of(file_of(file)->obj);

	for (;;) {
		struct reading reading = { buffer, .offset = offset };
		ssize_t done = size ? plan_read(inode, &reading, size) : 0;

		if (done > 0)
			done = read_stored(file_of(file), &reading) ?: done;
		free(reading.stored);
		/* A truncation that was applied meanwhile would show as zeros. */
		if (done <= 0 || !reading.count || !was_cut(inode, &reading))
			return done;
	}
}

/* The applier's truncation would also take what had been sent ahead of it, so it is hurried. */
static bool awaits_cut(struct inode *inode)
{
	struct staged *store = inode->store;
	struct delta *delta;

	TAILQ_FOREACH(delta, &inode->deltas, history) {
		if (delta->cut != NO_CUT) {
			store->urgent_end = MAX(store->urgent_end, delta->batch->start + 1);
			worker_wake(&store->applier);
			return true;
		}
	}
	return false;
}

/* Turn an ITEM_WRITE into an ITEM_BULK. */
static int make_bulk(struct inode *inode, struct item *item)
{
	struct log_record stream = {
		1, { { ITEM_STREAM, item->inode, .offset = inode->data.frontier } }
	};
	struct staged *store = inode->store;
	int err = batch_find_delta(inode)->is_streamed ? 0 : append_prelude(store, &stream);

	err = err ?: spool_reserve(&store->bulk, store->bulk_end, item->value_size);
	if (err)
		return err;
	spool_write(&store->bulk, store->bulk_end, item->value, item->value_size);
	*item = (struct item){ ITEM_BULK, item->inode, .offset = item->offset,
			       .length = item->value_size, .source = store->bulk_end };
	return 0;
}

/* A change of the data, after which the file is at least @end long. */
static int append_data(struct inode *inode, struct log_record *record, uint64_t end)
{
	struct attr attr = inode->attr;

	attr.size = MAX(attr.size, end);
	attr.mtime = attr.ctime = staged_now();
	record_add_attr(record, &attr);
	return append_change(inode->store, record);
}

ssize_t staged_write(struct store_file *file, const void *buffer, size_t size, uint64_t offset)
{
	struct inode *inode = inode_of(file_of(file)->obj);
	struct log_record record = { 0 };
	bool appends;
	int err = 0;

	if (!file_of(file)->is_writable)
		return -EBADF;
	size = MIN(size, BULK_MAX_WRITE);
	record_add(&record, (struct item){ ITEM_WRITE, inode_number(inode), .offset = offset,
					   .value = buffer, .value_size = size });
	guard(&inode->store->lock);
	if (size >= LARGE_WRITE || inode->data.appended >= BULK_THRESHOLD)
		err = pace_large_write(inode->store, size);
	err = err ?: admit_data(inode, size, offset + size) ?: append_known(inode);
	appends = offset >= inode->data.frontier;
	if (!err && appends && inode->data.appended >= BULK_THRESHOLD && !awaits_cut(inode))
		err = make_bulk(inode, &record.items[0]);
	err = err ?: append_data(inode, &record, offset + size);
	if (err)
		return err;
	inode->data.appended += appends ? size : 0;
	return (ssize_t)size;
}

/* No write here clears set-id bits or capabilities. */
int staged_write_quietly(struct store_file *file, const void *buffer, size_t size, uint64_t offset)
{
	for (size_t total = 0; total < size;) {
		ssize_t done = staged_write(file, (const char *)buffer + total, size - total,
					    offset + total);

		if (done < 0)
			return (int)done;
		total += done;
	}
	return 0;
}

/* CephFS can punch a hole but reserves nothing, so allocating sets only the size and the time. */
int staged_allocate(struct store_file *file, int mode, uint64_t offset, uint64_t length)
{
	const int zeroes = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE;
	uint64_t end = mode & FALLOC_FL_KEEP_SIZE ? 0 : offset + length;
	struct inode *inode = inode_of(file_of(file)->obj);
	struct log_record record = { 0 };
	int err;

	if (mode & ~(FALLOC_FL_KEEP_SIZE | zeroes))
		return -EOPNOTSUPP;
	if (!file_of(file)->is_writable)
		return -EBADF;
	guard(&inode->store->lock);
	err = admit_data(inode, 0, end) ?: append_known(inode);
	if (err)
		return err;
	if ((mode & zeroes) && length && offset < inode->attr.size)
		record_add(&record,
			   (struct item){ ITEM_HOLE, inode_number(inode), .offset = offset,
					  .length = MIN(length, inode->attr.size - offset) });
	return append_data(inode, &record, end);
}

/* CephFS does not know where the holes are, and the answer must not change when it is applied. */
int64_t staged_seek(struct store_file *file, uint64_t offset, int whence)
{
	struct attr attr;
	int err = staged_file_stat(file, &attr);

	if (err)
		return err;
	if (offset >= attr.size)
		return -ENXIO;
	return (int64_t)(whence == SEEK_DATA ? offset : attr.size);
}

int staged_fsync(struct store_file *file, bool data_only)
{
	struct inode *inode = inode_of(file_of(file)->obj);

	(void)data_only;
	pthread_mutex_lock(&inode->store->lock);
	inode->data.appended = 0;
	pthread_mutex_unlock(&inode->store->lock);
	return staged_sync(file_of(file)->obj);
}
