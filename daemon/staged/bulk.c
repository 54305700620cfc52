// SPDX-License-Identifier: Apache-2.0
#include "staged/bulk.h"

#include "base/array.h"
#include "staged/stored.h"

struct bulk_file {
	struct inode *inode; /* its delta holds it until the round is over */
	struct store_file *file;
};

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

	if (!bulk->buffer)
		bulk->buffer = malloc(BULK_MAX_WRITE);
	err = bulk->buffer ? get_file(bulk, item->inode, &open) : -ENOMEM;
	if (err)
		return err;
	spool_read(&bulk->store->bulk, item->source, bulk->buffer, item->length);
	guard(&open->inode->write_lock);
	return store_write_all(open->file, bulk->buffer, item->length, item->offset);
}

int bulk_sync(struct bulk *bulk)
{
	int err = 0;

	for (size_t i = 0; !err && i < bulk->count; i++)
		err = store_fsync(bulk->files[i].file, true);
	return err;
}

void bulk_close(struct bulk *bulk)
{
	for (size_t i = 0; i < bulk->count; i++)
		store_close(bulk->files[i].file);
	free(bulk->files);
	free(bulk->buffer);
}
