// SPDX-License-Identifier: Apache-2.0
/*
 * A union's changes come in batches that can be repeated, so they need no order, and it does not
 * matter what a crash does to them before store_sync_all(). But ceph_sync_fs() leaves two things
 * undone. Its wait also ends when a rank drops the session. And it may leave the client with the
 * right to write to a file. If the client dies then, the MDS raises the file's mtime to the time at
 * which the OSDs were written to.
 */
#include <unistd.h>

#include "base/array.h"
#include "store/ceph/tracker.h"

/* The second is rare. Later ones follow a pause that doubles, for eight seconds in all. */
#define MAX_FLUSHES 13
#define FIRST_PAUSE_US 4000

static struct touched *touched_of(struct store_obj *obj)
{
	return tracker_is_for(obj, CEPHFS_UNION) ? &cephfs_obj(obj)->tracker->touched : NULL;
}

int touched_add(struct store_obj *obj, unsigned int kinds)
{
	struct touched *touched = touched_of(obj);

	cephfs_obj(obj)->is_settled = false;
	if (!touched || (cephfs_obj(obj)->client->has_one_rank && !(kinds & CHANGES_FILE_MTIME)))
		return 0;
	guard(&touched->lock);
	if (touched->is_closed)
		return 0;
	if (!cephfs_obj(obj)->touches) {
		struct touch *touch = array_push(&touched->listed.items, &touched->listed.count);

		if (!touch)
			return -ENOMEM;
		touch->obj = store_get(obj);
	}
	cephfs_obj(obj)->touches |= kinds;
	return 0;
}

static struct touches take_listed(struct touched *touched)
{
	struct touches taken;

	guard(&touched->lock);
	taken = touched->listed;
	touched->listed = (struct touches){ 0 };
	for (size_t i = 0; i < taken.count; i++) {
		taken.items[i].kinds = cephfs_obj(taken.items[i].obj)->touches;
		cephfs_obj(taken.items[i].obj)->touches = 0;
	}
	return taken;
}

static void touches_free(struct touches *touches)
{
	while (touches->count)
		store_put(touches->items[--touches->count].obj);
	free(touches->items);
}

void touched_add_file(struct store_file *file)
{
	struct touched *touched = touched_of(file_of(file)->obj);

	if (!touched)
		return;
	guard(&touched->lock);
	LIST_INSERT_HEAD(&touched->files, file_of(file), link);
}

void touched_remove_file(struct store_file *file)
{
	struct touched *touched = touched_of(file_of(file)->obj);

	if (!touched)
		return;
	guard(&touched->lock);
	LIST_REMOVE(file_of(file), link);
}

static int compare_inodes(const void *first, const void *second)
{
	uintptr_t a = (uintptr_t)cephfs_obj(((const struct touch *)first)->obj)->inode;
	uintptr_t b = (uintptr_t)cephfs_obj(((const struct touch *)second)->obj)->inode;

	return (a > b) - (a < b);
}

/* Under lock. */
static struct touch *find_quiet(struct touched *touched, struct store_obj *obj)
{
	const struct touch key = { .obj = obj };

	if (!touched->quiet.count)
		return NULL;
	return bsearch(&key, touched->quiet.items, touched->quiet.count, sizeof(key),
		       compare_inodes);
}

void touched_begin_read(struct store_file *file)
{
	struct touched *touched = touched_of(file_of(file)->obj);

	if (!touched)
		return;
	guard(&touched->lock);
	while (!file_of(file)->writer && find_quiet(touched, file_of(file)->obj))
		pthread_cond_wait(&touched->changed, &touched->lock);
	file_of(file)->reads++;
}

void touched_end_read(struct store_file *file)
{
	struct touched *touched = touched_of(file_of(file)->obj);

	if (!touched)
		return;
	guard(&touched->lock);
	if (!--file_of(file)->reads && touched->quiet.count)
		pthread_cond_broadcast(&touched->changed);
}

/* Under lock. Of @touches, the files whose mtime was set, each once. */
static int list_quiet(struct touched *touched, const struct touches *touches)
{
	struct touch *items = calloc(touches->count + 1, sizeof(*items));
	size_t count = 0, kept = 0;

	if (!items)
		return -ENOMEM;
	for (size_t i = 0; i < touches->count; i++)
		if (touches->items[i].kinds & CHANGES_FILE_MTIME)
			items[count++] = touches->items[i];
	qsort(items, count, sizeof(*items), compare_inodes);
	for (size_t i = 0; i < count; i++)
		if (!kept || compare_inodes(&items[kept - 1], &items[i]))
			items[kept++] = items[i];
	touched->quiet = (struct touches){ items, kept };
	return 0;
}

/* Under lock. False if a read is in the way. A file that is open for writing is not done yet. */
static bool close_readers(struct touched *touched)
{
	struct cephfs_file *file;

	LIST_FOREACH(file, &touched->files, link) {
		struct touch *touch = find_quiet(touched, file->obj);

		if (touch && file->writer)
			touch->kinds = 0;
		else if (touch && file->reads)
			return false;
		else if (touch && file->reader)
			ceph_ll_close(MOUNT_OF(&file->base), atomic_exchange(&file->reader, NULL));
	}
	return true;
}

/* While a file is open at all, the client gives up no right to it. */
static int begin_quiet(struct touched *touched, const struct touches *touches)
{
	int err;

	guard(&touched->lock);
	err = list_quiet(touched, touches);
	while (!err && !close_readers(touched))
		pthread_cond_wait(&touched->changed, &touched->lock);
	return err;
}

static void end_quiet(struct touched *touched)
{
	guard(&touched->lock);
	free(touched->quiet.items);
	touched->quiet = (struct touches){ 0 };
	pthread_cond_broadcast(&touched->changed);
}

/*
 * A flush gives up the right to write, unless it crosses a grant from the MDS, or the file was still
 * open when its attributes were sent. Setting the same mtime again does nothing without that right.
 * With it the ctime moves, and the next flush covers the file. 1 if so.
 */
static int renew_mtime(struct store_obj *obj)
{
	struct ceph_statx before, after;
	int err = cephfs_peek(obj, &before);

	if (err || !before.stx_nlink)
		return err;
	/* Without the right to cache it, the client would send even the same mtime to the MDS. */
	err = ASK_MDS(obj, ceph_ll_getattr(ON(obj), &after, CEPH_STATX_MTIME, 0, AS_ROOT(obj)));
	err = err ?: cephfs_peek(obj, &before);
	/* The call overwrites it. */
	after = before;
	if (!err)
		err = ASK_MDS(obj,
			      ceph_ll_setattr(ON(obj), &after, CEPH_SETATTR_MTIME, AS_ROOT(obj)));
	err = err ?: cephfs_peek(obj, &after);
	if (err)
		return err == -ENOENT || err == -ESTALE ? 0 : err;
	return after.stx_ctime.tv_sec != before.stx_ctime.tv_sec ||
	       after.stx_ctime.tv_nsec != before.stx_ctime.tv_nsec;
}

/* Returns how many need another flush. */
static int renew_mtimes(struct touches *files)
{
	int count = 0;

	for (size_t i = 0; i < files->count; i++) {
		int result = files->items[i].kinds ? renew_mtime(files->items[i].obj) : 0;

		if (result < 0)
			return result;
		if (!result)
			files->items[i].kinds = 0;
		count += result;
	}
	return count;
}

static int flush_for_good(struct touched *touched, struct cephfs *client)
{
	int err = cephfs_flush(client);

	for (int flushes = 1; !err && flushes < MAX_FLUSHES; flushes++) {
		int left = renew_mtimes(&touched->quiet);

		if (left <= 0)
			return left;
		/* The client's read-ahead outlives the handle, and keeps the file in use. */
		if (flushes > 1)
			usleep(FIRST_PAUSE_US << (flushes - 2));
		err = cephfs_flush(client);
	}
	return err;
}

int touched_sync(struct touched *touched, struct cephfs *client)
{
	cleanup(touches_free) struct touches touches = { 0 };
	int err;

	guard(&touched->sync_lock);
	touches = take_listed(touched);
	cephfs_write_back(client);
	err = begin_quiet(touched, &touches) ?: flush_for_good(touched, client);
	end_quiet(touched);
	for (size_t i = 0; !err && i < touches.count; i++)
		err = cephfs_confirm_ranks(touches.items[i].obj, touches.items[i].kinds);
	return err ?: cephfs_confirm_session(client);
}

void touched_close(struct touched *touched)
{
	struct touches touches;

	pthread_mutex_lock(&touched->lock);
	touched->is_closed = true;
	pthread_mutex_unlock(&touched->lock);
	touches = take_listed(touched);
	touches_free(&touches);
}
