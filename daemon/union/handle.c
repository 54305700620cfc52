// SPDX-License-Identifier: Apache-2.0
#include "union/handle.h"

#include <fcntl.h>

#define MAX_IDLE_FILES 128

struct store_file *handle_take(struct node *node)
{
	if (node->file) {
		TAILQ_REMOVE(&node->fs->files, node, file_age);
		node->fs->file_count--;
	}
	return take(&node->file);
}

/* Use the node's file. If it has none, it takes @fresh, which may be NULL. */
static struct store_file *use(struct node *node, struct store_file **fresh)
{
	struct unionfs *fs = node->fs;

	guard(&fs->lock);
	if (node->file) {
		TAILQ_REMOVE(&fs->files, node, file_age);
	} else {
		node->file = take(fresh);
		fs->file_count += !!node->file;
	}
	if (node->file) {
		TAILQ_INSERT_TAIL(&fs->files, node, file_age);
		node->file_users++;
	}
	return node->file;
}

static struct node *use_oldest(struct unionfs *fs)
{
	struct node *node;

	guard(&fs->lock);
	if (fs->file_count <= MAX_IDLE_FILES)
		return NULL;
	TAILQ_FOREACH(node, &fs->files, file_age) {
		if (!node->file_users) {
			node->refs++;
			node->file_users++;
			break;
		}
	}
	return node;
}

/* A store is sure to tell of a lost write only while the file stays open, and a writer may yet ask. */
static bool owes_report(const struct node *node)
{
	return node->kept->writers && node->written;
}

/* For a local file that takes no commit of the journal, and no flush of the disk's cache. */
static int await_write_back(struct store_file *file)
{
	if (store_fd(file) < 0)
		return store_fsync(file, false);
	return sync_file_range(store_fd(file), 0, 0, SYNC_FILE_RANGE_WRITE_AND_WAIT) ? -errno : 0;
}

/* The store reports a loss once. Under copy_lock, no fsync or save of a map can miss it. */
static void collect_report(struct node *node)
{
	int err = 0;

	if (pthread_mutex_trylock(&node->copy_lock))
		return;
	if (!node->unsaved) {
		node->written = false;
		err = await_write_back(node->file);
	}
	if (err)
		node->kept->lost_write = err;
	pthread_mutex_unlock(&node->copy_lock);
}

static void close_oldest(struct unionfs *fs)
{
	autoput_node struct node *node = use_oldest(fs);
	struct store_file *file = NULL;
	int err = 0;

	if (!node)
		return;
	if (owes_report(node))
		collect_report(node);
	pthread_mutex_lock(&fs->lock);
	if (!--node->file_users && !owes_report(node))
		file = handle_take(node);
	pthread_mutex_unlock(&fs->lock);
	if (file)
		err = store_close(file);
	if (err)
		node->kept->lost_write = err;
}

static int open_file(struct node *node, struct store_file **file)
{
	autoput struct store_obj *obj = NULL;

	guard_read(&node->fs->tree_lock);
	return node_open(node, &obj) ?: store_open(obj, true, file);
}

int handle_get(struct node *node, struct handle *handle)
{
	autoclose_file struct store_file *fresh = NULL;
	int err;

	*handle = (struct handle){ node, use(node, &fresh) };
	if (handle->file)
		return 0;
	err = open_file(node, &fresh);
	if (err)
		return err;
	handle->file = use(node, &fresh);
	close_oldest(node->fs);
	return 0;
}

void handle_put(struct handle *handle)
{
	if (!handle->file)
		return;
	guard(&handle->node->fs->lock);
	handle->node->file_users--;
}
