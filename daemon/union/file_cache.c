// SPDX-License-Identifier: Apache-2.0
#include "union/file_cache.h"

#include <fcntl.h>
#include <sys/resource.h>

#define MAX_IDLE_FILES 128
/* The lowest quarter of the daemon's descriptors may stay open past that. */
#define SPARE_SHARE 4

/* These two under unionfs.lock. */
static void delist(struct node *node)
{
	if (!node->file_is_listed)
		return;
	TAILQ_REMOVE(&node->fs->files, node, file_age);
	node->fs->file_count--;
	node->file_is_listed = false;
}

static void enlist(struct node *node)
{
	delist(node);
	TAILQ_INSERT_TAIL(&node->fs->files, node, file_age);
	node->fs->file_count++;
	node->file_is_listed = true;
}

struct store_file *file_cache_take(struct node *node)
{
	delist(node);
	return take(&node->file);
}

/* Use the node's file. If it has none, it takes @fresh, which may be NULL. */
static struct store_file *use(struct node *node, struct store_file **fresh)
{
	guard(&node->fs->lock);
	if (!node->file)
		node->file = take(fresh);
	if (node->file) {
		enlist(node);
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
		/* An unsaved one stays open until its map is saved, and must not hold up the rest. */
		if (!node->file_users && !node->unsaved) {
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
	return node->cell->writers && node->written;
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
		node->cell->lost_write = err;
	pthread_mutex_unlock(&node->copy_lock);
}

/* Going by its number bounds such files over all mounts, with nothing to count. */
static bool is_spare(struct store_file *file)
{
	struct rlimit limit;

	return store_fd(file) >= 0 && !getrlimit(RLIMIT_NOFILE, &limit) &&
	       (rlim_t)store_fd(file) < limit.rlim_cur / SPARE_SHARE;
}

/*
 * To close a file that owes a report takes a wait for the disk. So if its descriptor can be spared,
 * it only leaves the list. Returns whether the list has become shorter.
 */
static bool retire_oldest(struct unionfs *fs)
{
	autoput_node struct node *node = use_oldest(fs);
	struct store_file *file = NULL;
	bool may_stay, retired;
	int err = 0;

	if (!node)
		return false;
	may_stay = owes_report(node) && is_spare(node->file);
	if (!may_stay && owes_report(node))
		collect_report(node);
	pthread_mutex_lock(&fs->lock);
	if (!--node->file_users && !owes_report(node))
		file = file_cache_take(node);
	else if (!node->file_users && may_stay)
		delist(node);
	retired = !node->file_is_listed;
	pthread_mutex_unlock(&fs->lock);
	if (file)
		err = store_close(file);
	if (err)
		node->cell->lost_write = err;
	return retired;
}

static void trim(struct unionfs *fs)
{
	while (retire_oldest(fs))
		;
}

static bool relist(struct node *node)
{
	guard(&node->fs->lock);
	if (!node->file || node->file_is_listed)
		return false;
	enlist(node);
	return true;
}

void file_cache_end_writing(struct node *node)
{
	if (relist(node))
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
	ref->node->file_users--;
}
