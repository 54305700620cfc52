// SPDX-License-Identifier: Apache-2.0
#include "union/recover/mtime.h"

#include "union/file_cache.h"

/* Bounds mtime_close_files(), since readers may open files as fast as it closes them. */
#define MAX_CLOSES 256

void mtime_keep(struct node *node, const struct timespec *mtime)
{
	if (!node->fs->journal || !S_ISREG(node->type) ||
	    !store_traits(node->fs->upper.root).buffers_writes)
		return;
	guard(&node->fs->lock);
	kept_mtime_set(&node->cell->mtime, mtime);
}

int mtime_inherit(struct node *node)
{
	autoput struct store_obj *obj = NULL;
	int err;

	if (!node->cell->mtime.is_set || !node_has_copy(node) || node->copy == COPY_DAMAGED)
		return 0;
	if (node->copy != COPY_DORMANT)
		return node_reach(node, &obj) ?: mtime_restore(node, obj);
	if (node_is_dead(node))
		return 0;
	err = mtime_queue_push(&node->fs->unrestored, node->id);
	if (!err)
		node_hold(node);
	return err;
}

int mtime_restore(struct node *node, struct store_obj *obj)
{
	const struct kept_mtime *kept = &node->cell->mtime;
	struct attr stored;
	int err;

	if (!kept->is_set)
		return 0;
	err = store_stat(obj, &stored);
	if (!err && (stored.mtime.tv_sec != kept->time.tv_sec ||
		     stored.mtime.tv_nsec != kept->time.tv_nsec))
		err = kept_mtime_restore(kept, obj);
	if (!err)
		mtime_keep(node, NULL);
	return err;
}

/* Waking it restores its mtime. */
static void wake_queued(void *fs, uint64_t id)
{
	autoput_node struct node *node = NULL;

	node_get(fs, id, &node);
	node_put(node); /* the queue's reference */
}

bool mtime_restore_some(struct unionfs *fs)
{
	return mtime_queue_drain(&fs->unrestored, wake_queued, fs);
}

/* Under unionfs.lock. */
static bool may_close(const struct node *node)
{
	return node->cell->mtime.is_set && !node->file.users;
}

void mtime_close_file(struct node *node)
{
	struct store_file *file;

	pthread_mutex_lock(&node->fs->lock);
	file = may_close(node) ? file_cache_take(node) : NULL;
	pthread_mutex_unlock(&node->fs->lock);
	file_cache_close(node, file);
}

/* Returns its node, held. A writer's next fsync needs the open file, to learn of a lost write. */
static struct node *take_file(struct unionfs *fs, struct store_file **file)
{
	struct node *node;

	guard(&fs->lock);
	TAILQ_FOREACH(node, &fs->files, file.age) {
		if (may_close(node) && !(node->cell->writers && node->file.written)) {
			node->refs++;
			*file = file_cache_take(node);
			break;
		}
	}
	return node;
}

void mtime_close_files(struct unionfs *fs)
{
	for (int i = 0; i < MAX_CLOSES; i++) {
		struct store_file *file;
		autoput_node struct node *node = take_file(fs, &file);

		if (!node)
			return;
		file_cache_close(node, file);
	}
}
