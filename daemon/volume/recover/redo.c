// SPDX-License-Identifier: Apache-2.0
#include "volume/recover/redo.h"

#include <string.h>

#include "base/log.h"
#include "volume/recover/mtime.h"

/*
 * Another client's write makes this one flush first. Two mounts of one daemon share a client, so
 * they take turns instead, and only one at a time has records of a file.
 */
struct turn {
	struct table_link link; /* turns_lock; by inode number */
	unsigned int refs; /* turns_lock */
	pthread_mutex_t lock;
	struct vnode *_Atomic recorder; /* the node that has the records, or NULL */
};

static pthread_mutex_t turns_lock = PTHREAD_MUTEX_INITIALIZER;
static struct table turns; /* turns_lock */

static struct turn *turn_get(uint64_t ino)
{
	struct turn *turn;

	guard(&turns_lock);
	turn = (struct turn *)table_find(&turns, ino);
	if (!turn) {
		turn = malloc(sizeof(*turn));
		if (!turn)
			return NULL;
		*turn = (struct turn){ .lock = PTHREAD_MUTEX_INITIALIZER };
		table_add(&turns, &turn->link, ino);
	}
	turn->refs++;
	return turn;
}

static void turn_put(struct turn **turn)
{
	guard(&turns_lock);
	if (!*turn || --(*turn)->refs)
		return;
	table_remove(&turns, &(*turn)->link);
	free(*turn);
}

void vredo_write_back_locked(struct vnode *node)
{
	cleanup(turn_put) struct turn *turn = take(&node->turn);
	struct vhandle *writer = take(&node->writer);
	int err;

	if (!writer)
		return;
	err = store_fsync(writer->file, false);
	if (err) {
		log_error("writes to a file of a volume are lost: %s", strerror(-err));
		node->cell->write_error = err;
	}
	node->cell->epoch++;
	turn->recorder = NULL;
	guard(&node->volume->lock);
	TAILQ_REMOVE(&node->volume->unsynced, node, unsynced);
	node->volume->unsynced_count--;
}

void vredo_write_back(struct vnode *node, const struct vhandle *only)
{
	guard(&node->lock);
	if (!only || node->writer == only)
		vredo_write_back_locked(node);
}

void vredo_before_change(struct vnode *node)
{
	if (node && node->volume->tree.is_shared)
		vredo_write_back(node, NULL);
}

int vredo_before_naming(struct vnode *node)
{
	if (!node)
		return 0;
	guard(&node->lock);
	if (!node->writer)
		return 0;
	vredo_write_back_locked(node);
	return node->cell->write_error;
}

int vredo_before_setattr(const struct vref *ref)
{
	cleanup(turn_put) struct turn *turn = NULL;

	vredo_write_back_locked(ref->node);
	turn = turn_get(ref->node->cell->ino);
	return !turn || turn->recorder ? store_barrier(ref->obj) : 0;
}

/* Under vnode.lock and turn.lock. */
static void begin_recording(struct vnode *node, struct turn *turn, const struct attr *attr)
{
	node->cell->marks.old_mtime = nanoseconds_of(attr->mtime);
	node->cell->marks.since = volume_now();
	node->turn = turn_get(turn->link.key);
	turn->recorder = node;
	guard(&node->volume->lock);
	TAILQ_INSERT_TAIL(&node->volume->unsynced, node, unsynced);
	node->volume->unsynced_count++;
}

static ssize_t write_through(const struct vfile *open, const struct tree_write *write,
			     uint64_t offset)
{
	ssize_t done = store_fsync(open->file, false);

	done = done ?: store_write(open->file, write->bytes, write->size, offset);
	if (done < 0)
		return done;
	return store_fsync(open->file, false) ?: done;
}

static ssize_t write_recorded(const struct vfile *open, const struct tree_write *write,
			      uint64_t offset)
{
	struct vnode *node = open->ref.node;
	struct record record = { .kind = RECORD_WRITE,
				 .flags = node->cell->epoch,
				 .node = node->cell->id,
				 .offset = offset };
	ssize_t done;

	node->writer = open->handle;
	kept_mtime_set(&node->cell->mtime, NULL);
	node->cell->was_overtaken = false;
	node->cell->marks.latest = volume_now();
	node->cell->marks.until = 0;
	done = store_write(open->file, write->bytes, write->size, offset);
	clock_gettime(CLOCK_REALTIME, &record.mtime);
	node->cell->marks.until = nanoseconds_of(record.mtime);
	record.length = done;
	if (done <= 0 || !journal_add(node->volume->journal, &record, write->bytes))
		return done;
	/* The journal has no room. */
	vredo_write_back_locked(node);
	return node->cell->write_error ?: done;
}

ssize_t vredo_write(const struct vfile *open, const struct tree_write *write, bool appends)
{
	struct vnode *node = open->ref.node;
	cleanup(turn_put) struct turn *turn = turn_get(node->cell->ino);
	struct attr attr = { 0 };
	uint64_t offset;
	int err;

	if (!turn)
		return -ENOMEM;
	guard(&turn->lock);
	err = node->volume->tree.is_shared ? store_stat(open->ref.obj, &attr) : 0;
	if (err)
		return err;
	offset = appends ? attr.size : write->offset;
	if (appends)
		write->set_retry_note(offset + 1);
	/* Somebody else has changed it, and this write would hide that from a successor. */
	if (node->volume->tree.is_shared && attr.version != node->cell->marks.version)
		vredo_write_back_locked(node);
	if (turn->recorder && turn->recorder != node)
		return write_through(open, write, offset);
	if (!node->writer)
		begin_recording(node, turn, &attr);
	node->cell->marks.version = attr.version + 1;
	return write_recorded(open, write, offset);
}

static struct vnode *oldest_unsynced(struct volume *volume)
{
	struct vnode *node;

	guard(&volume->lock);
	node = TAILQ_FIRST(&volume->unsynced);
	if (node)
		node->refs++;
	return node;
}

int volume_checkpoint(struct tree *tree)
{
	struct volume *volume = volume_of(tree);
	uint64_t position = journal_seal(volume->journal);
	int result = 0;

	/* Those that come later have no record before the seal. */
	for (size_t left = volume->unsynced_count; left; left--) {
		autoput_vnode struct vnode *node = oldest_unsynced(volume);

		if (!node)
			break;
		vredo_write_back(node, NULL);
		result = result ?: node->cell->write_error;
	}
	journal_release(volume->journal, position);
	vmtime_restore_some(volume);
	return result;
}
