// SPDX-License-Identifier: Apache-2.0
#include "union/recover/mtime.h"

#include <errno.h>

#include "base/array.h"
#include "union/file_cache.h"

#define AT_A_TIME 256

void mtime_keep(struct node *node, const struct timespec *mtime)
{
	struct node_cell *cell = node->cell;

	if (!node->fs->journal || !S_ISREG(node->type) ||
	    !store_traits(node->fs->upper.root).buffers_writes)
		return;
	guard(&node->fs->lock);
	cell->has_mtime = false;
	if (!mtime)
		return;
	cell->mtime = *mtime;
	cell->has_mtime = true;
}

int mtime_inherit(struct node *node)
{
	autoput struct store_obj *obj = NULL;
	struct unionfs *fs = node->fs;
	struct node **slot;

	if (!node->cell->has_mtime || !node->upper || node->damaged)
		return 0;
	if (!node->dormant)
		return node_reach(node, &obj) ?: mtime_restore(node, obj);
	if (node->dead)
		return 0;
	slot = array_push(&fs->unrestored, &fs->unrestored_count);
	if (slot)
		*slot = node_hold(node);
	return slot ? 0 : -ENOMEM;
}

int mtime_restore(struct node *node, struct store_obj *obj)
{
	const struct attr kept = { .mtime = node->cell->mtime };
	struct attr stored;
	int err;

	if (!node->cell->has_mtime)
		return 0;
	err = store_stat(obj, &stored);
	if (!err && (stored.mtime.tv_sec != kept.mtime.tv_sec ||
		     stored.mtime.tv_nsec != kept.mtime.tv_nsec))
		err = store_change(obj, &kept, CHANGE_MTIME) ?: store_barrier(obj);
	if (!err)
		mtime_keep(node, NULL);
	return err;
}

static struct node *take_unrestored(struct unionfs *fs)
{
	guard(&fs->lock);
	if (fs->unrestored_count)
		return fs->unrestored[--fs->unrestored_count];
	free(take(&fs->unrestored));
	return NULL;
}

bool mtime_restore_some(struct unionfs *fs)
{
	for (int i = 0; i < AT_A_TIME; i++) {
		autoput_node struct node *node = take_unrestored(fs), *awake = NULL;

		if (!node)
			return false;
		node_get(fs, node->id, &awake);
	}
	return true;
}

/* Under unionfs.lock. */
static bool may_close(const struct node *node)
{
	return node->cell->has_mtime && !node->file_users;
}

static void close_file(struct node *node, struct store_file *file)
{
	int err = file ? store_close(file) : 0;

	if (err)
		node->cell->lost_write = err;
}

void mtime_close_file(struct node *node)
{
	struct store_file *file;

	pthread_mutex_lock(&node->fs->lock);
	file = may_close(node) ? file_cache_take(node) : NULL;
	pthread_mutex_unlock(&node->fs->lock);
	close_file(node, file);
}

/* Returns its node, held. A writer's next fsync needs the open file, to learn of a lost write. */
static struct node *take_file(struct unionfs *fs, struct store_file **file)
{
	struct node *node;

	guard(&fs->lock);
	TAILQ_FOREACH(node, &fs->files, file_age) {
		if (may_close(node) && !(node->cell->writers && node->written)) {
			node->refs++;
			*file = file_cache_take(node);
			break;
		}
	}
	return node;
}

void mtime_close_files(struct unionfs *fs)
{
	/* Readers may open them again as fast. */
	for (int i = 0; i < AT_A_TIME; i++) {
		struct store_file *file;
		autoput_node struct node *node = take_file(fs, &file);

		if (!node)
			return;
		close_file(node, file);
	}
}
