// SPDX-License-Identifier: Apache-2.0
#include "union/handle.h"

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

static bool owes_report(const struct node *node)
{
	return node->kept->writers && node->written && store_traits(node->fs->upper.root).remote;
}

/* It must not take the report of a lost write from whoever is about to save a block map. */
static int sync_idle(struct node *node)
{
	int err = 0;

	if (pthread_mutex_trylock(&node->copy_lock))
		return 0;
	if (!node->unsaved) {
		node->written = false;
		err = store_fsync(node->file, false);
	}
	pthread_mutex_unlock(&node->copy_lock);
	return err;
}

static void close_oldest(struct unionfs *fs)
{
	autoput_node struct node *node = use_oldest(fs);
	struct store_file *file = NULL;
	int err = 0;

	if (!node)
		return;
	/* libcephfs tells only open files of a lost write, and a writer may yet ask. */
	if (owes_report(node))
		err = sync_idle(node);
	pthread_mutex_lock(&fs->lock);
	if (!--node->file_users && !owes_report(node))
		file = handle_take(node);
	pthread_mutex_unlock(&fs->lock);
	if (file)
		err = store_close(file) ?: err;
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
