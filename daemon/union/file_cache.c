// SPDX-License-Identifier: Apache-2.0
#include "union/file_cache.h"

#include <fcntl.h>
#include <sys/resource.h>

#include "union/blocks/windows.h"

#define MAX_IDLE_FILES 128
/* The lowest quarter of the daemon's descriptors may stay open past that. */
#define SPARE_SHARE 4

struct store_file *file_cache_take(struct node *node)
{
	node_set_file(node, FILE_CLOSED);
	return take(&node->file.open);
}

void file_cache_close(struct node *node, struct store_file *file)
{
	int err = file ? store_close(file) : 0;

	if (file)
		windows_close_copy(node);
	if (err)
		node->cell->lost_write = err;
}

/* Use the node's file. If it has none, it takes @fresh, which may be NULL. */
static struct store_file *use(struct node *node, struct store_file **fresh)
{
	guard(&node->fs->lock);
	if (!node->file.open)
		node->file.open = take(fresh);
	if (node->file.open) {
		node_set_file(node, FILE_CACHED);
		node->file.users++;
	}
	return node->file.open;
}

static struct node *use_oldest(struct unionfs *fs)
{
	struct node *node;

	guard(&fs->lock);
	if (fs->file_count <= MAX_IDLE_FILES)
		return NULL;
	TAILQ_FOREACH(node, &fs->files, file.age) {
		/* One stays open until its map is saved, and must not hold up the rest. */
		if (!node->file.users && !node->save.is_due) {
			node->refs++;
			node->file.users++;
			break;
		}
	}
	return node;
}

/* The kernel is sure to report a lost write only to an open file, and a writer may yet ask. */
static bool owes_report(const struct node *node)
{
	return node->cell->writers && node->file.written && store_fd(node->file.open) >= 0;
}

/* It takes no commit of the journal, and no flush of the disk's cache. */
static int await_write_back(struct store_file *file)
{
	return sync_file_range(store_fd(file), 0, 0, SYNC_FILE_RANGE_WRITE_AND_WAIT) ? -errno : 0;
}

/* The store reports a loss once. Under copy_lock, no fsync or save of a map can miss it. */
static void collect_report(struct node *node)
{
	int err = 0;

	if (pthread_mutex_trylock(&node->copy_lock))
		return;
	if (!node->save.is_due) {
		node->file.written = false;
		err = await_write_back(node->file.open);
	}
	if (err)
		node->cell->lost_write = err;
	pthread_mutex_unlock(&node->copy_lock);
}

/* Going by its number bounds such files over all mounts, with nothing to count. */
static bool is_spare(struct store_file *file)
{
	struct rlimit limit;

	return !getrlimit(RLIMIT_NOFILE, &limit) &&
	       (rlim_t)store_fd(file) < limit.rlim_cur / SPARE_SHARE;
}

/*
 * To close a file that owes a report takes a wait for the disk. So if its descriptor can be spared,
 * it is only pinned. Returns whether the list has become shorter.
 */
static bool retire_oldest(struct unionfs *fs)
{
	autoput_node struct node *node = use_oldest(fs);
	struct store_file *file = NULL;
	bool may_stay, retired;

	if (!node)
		return false;
	may_stay = owes_report(node) && is_spare(node->file.open);
	if (!may_stay && owes_report(node))
		collect_report(node);
	pthread_mutex_lock(&fs->lock);
	if (!--node->file.users && !owes_report(node))
		file = file_cache_take(node);
	else if (!node->file.users && may_stay)
		node_set_file(node, FILE_PINNED);
	retired = node->file.state != FILE_CACHED;
	pthread_mutex_unlock(&fs->lock);
	file_cache_close(node, file);
	return retired;
}

static void trim(struct unionfs *fs)
{
	while (retire_oldest(fs))
		;
}

static bool unpin(struct node *node)
{
	guard(&node->fs->lock);
	if (node->file.state != FILE_PINNED)
		return false;
	node_set_file(node, FILE_CACHED);
	return true;
}

void file_cache_end_writing(struct node *node)
{
	if (unpin(node))
		trim(node->fs);
}

static int open_file(struct node *node, struct store_file **file)
{
	autoput struct store_obj *obj = NULL;

	guard_read(&node->fs->tree_lock);
	return node_open(node, &obj) ?: store_open(obj, true, file);
}

int file_cache_get(struct node *node, struct file_ref *ref)
{
	autoclose_file struct store_file *fresh = NULL;
	int err;

	if (!ref->file)
		*ref = (struct file_ref){ node, use(node, &fresh) };
	if (ref->file)
		return 0;
	err = open_file(node, &fresh);
	if (err)
		return err;
	ref->file = use(node, &fresh);
	trim(node->fs);
	return 0;
}

void file_cache_put(struct file_ref *ref)
{
	if (!ref->file)
		return;
	guard(&ref->node->fs->lock);
	ref->node->file.users--;
}
