// SPDX-License-Identifier: Apache-2.0
#include "staged/bulk.h"

#include "base/array.h"
#include "staged/stored.h"

struct bulk_file {
	struct inode *inode; /* its delta holds it until the round is over */
	struct store_file *file;
};

struct bulk {
	struct staged *store;
	struct bulk_file *files;
	size_t count;
	uint64_t written; /* a position in the spool */

	struct {
		pthread_t thread;
		const char *records;
		size_t size;
		int err;
	} ahead;

	char buffer[BULK_MAX_WRITE];
};

struct bulk *bulk_new(struct staged *store)
{
	struct bulk *bulk = malloc(sizeof(*bulk));

	if (!bulk)
		return NULL;
	memset(bulk, 0, offsetof(struct bulk, buffer));
	bulk->store = store;
	return bulk;
}

void bulk_free(struct bulk *bulk)
{
	if (!bulk)
		return;
	for (size_t i = 0; i < bulk->count; i++)
		store_close(bulk->files[i].file);
	free(bulk->files);
	free(bulk);
}

/* A file that the applier has yet to make starts in the log's directory, and is moved from there. */
static int open_file(struct inode *inode, struct store_file **out)
{
	struct staged *store = inode->store;
	autoput struct store_obj *obj = NULL;
	struct attr attr;
	bool is_new;
	int err;

	guard(&inode->write_lock);
	pthread_mutex_lock(&store->lock);
	is_new = TAILQ_FIRST(&inode->deltas)->is_new;
	attr = inode->attr;
	pthread_mutex_unlock(&store->lock);

	err = stored_find(inode, &obj);
	if (err == -ENOENT && is_new)
		err = stored_create(inode, &attr, NULL, stored_held_name(inode).text, &obj);
	if (!err && is_new)
		err = stored_inherit_layout(inode, obj, store->log.dir);
	return err ?: store_open(obj, true, out);
}

static int get_file(struct bulk *bulk, uint64_t number, struct bulk_file **out)
{
	autoclose_file struct store_file *file = NULL;
	struct inode *inode;
	int err;

	for (size_t i = 0; i < bulk->count; i++) {
		*out = &bulk->files[i];
		if (inode_number((*out)->inode) == number)
			return 0;
	}
	pthread_mutex_lock(&bulk->store->lock);
	inode = view_find(bulk->store, number);
	pthread_mutex_unlock(&bulk->store->lock);
	err = open_file(inode, &file);
	if (err)
		return err;
	*out = array_push(&bulk->files, &bulk->count);
	if (!*out)
		return -ENOMEM;
	**out = (struct bulk_file){ inode, take(&file) };
	return 0;
}

int bulk_write(struct bulk *bulk, const struct item *item)
{
	struct bulk_file *open;
	int err;

	if (item->source < bulk->written)
		return 0;
	err = get_file(bulk, item->inode, &open);
	if (err)
		return err;
	spool_read(&bulk->store->bulk, item->source, bulk->buffer, item->length);
	bulk->written = item->source + item->length;
	guard(&open->inode->write_lock);
	if (open->inode->data.is_discarded)
		return 0;
	return store_write_all(open->file, bulk->buffer, item->length, item->offset);
}

int bulk_sync(struct bulk *bulk)
{
	int err = 0;

	for (size_t i = 0; !err && i < bulk->count; i++)
		err = store_fsync(bulk->files[i].file, true);
	return err;
}

/*
 * It stops at an ITEM_STREAM, which has to be in the log before the data that follows it. It must not
 * go further than the round will, since only that round's records keep its inodes in the view.
 */
static int write_ahead(struct bulk *bulk, const char *bytes, size_t size)
{
	uint64_t total = 0;

	while (total < BULK_ROUND_BYTES && size >= RECORD_HEAD_SIZE &&
	       record_read_size(bytes) <= size) {
		struct log_record record;
		int err = record_decode(bytes, record_read_size(bytes), &record);

		for (size_t i = 0; !err && i < record.count; i++) {
			if (record.items[i].kind == ITEM_STREAM)
				return 0;
			if (record.items[i].kind != ITEM_BULK)
				continue;
			err = bulk_write(bulk, &record.items[i]);
			total += record.items[i].length;
		}
		if (err)
			return err;
		size -= record_read_size(bytes);
		bytes += record_read_size(bytes);
	}
	return 0;
}

static void *run_ahead(void *argument)
{
	struct bulk *bulk = argument;

	throttle_enter(&bulk->store->flow);
	bulk->ahead.err = write_ahead(bulk, bulk->ahead.records, bulk->ahead.size);
	return NULL;
}

struct bulk *bulk_begin_ahead(struct staged *store, const char *records, size_t size)
{
	autoclose_bulk struct bulk *bulk = bulk_new(store);

	if (!bulk)
		return NULL;
	bulk->ahead.records = records;
	bulk->ahead.size = size;
	return pthread_create(&bulk->ahead.thread, NULL, run_ahead, bulk) ? NULL : take(&bulk);
}

int bulk_await(struct bulk *bulk)
{
	pthread_join(bulk->ahead.thread, NULL);
	return bulk->ahead.err;
}
