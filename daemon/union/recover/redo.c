// SPDX-License-Identifier: Apache-2.0
#include "union/recover/redo.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "union/blocks/partial.h"
#include "union/blocks/unsaved.h"
#include "union/copy_up.h"
#include "union/recover/mtime.h"

/* Each file costs a successor a few round trips, and this keeps its pause short. */
#define MANY_FILES 128
#define BEING_RECORDED UINT64_MAX

static bool buffers_writes(const struct unionfs *fs)
{
	return store_traits(fs->upper.root).buffers_writes;
}

/* The node stays for as long as its records. Returns how many nodes have any. */
static unsigned int set_recorded(struct node *node, uint64_t position)
{
	struct unionfs *fs = node->fs;

	guard(&fs->lock);
	if (!node->journal.end) {
		TAILQ_INSERT_TAIL(&fs->recorded, node, journal.link);
		fs->recorded_count++;
	}
	node->journal.end = position;
	return fs->recorded_count;
}

/* The next node whose records all lie before @position, held. */
static struct node *unrecord_next(struct unionfs *fs, uint64_t position)
{
	struct node *node;

	guard(&fs->lock);
	TAILQ_FOREACH(node, &fs->recorded, journal.link) {
		if (node->journal.end <= position) {
			node->refs++;
			node_unrecord(node);
			break;
		}
	}
	return node;
}

/* It fails only for want of memory. A map that cannot be saved has its own error. */
static int save_deleted(struct unionfs *fs)
{
	autoput_nodes struct node_list nodes = { 0 };
	struct node *node;
	int err = 0;

	pthread_mutex_lock(&fs->lock);
	TAILQ_FOREACH(node, &fs->recorded, journal.link)
		if (node_is_dead(node) && node_is_partial(node))
			err = node_list_add(&nodes, node) ?: err;
	pthread_mutex_unlock(&fs->lock);
	for (size_t i = 0; i < nodes.count; i++) {
		guard(&nodes.items[i]->copy_lock);
		unsaved_save_deleted(nodes.items[i]);
	}
	return err;
}

/* The store does not say whose write it has lost, and tells only once. */
static void note_loss(struct unionfs *fs, int err)
{
	struct node *node;

	fs->lost_write = err;
	guard(&fs->lock);
	TAILQ_FOREACH(node, &fs->recorded, journal.link)
		node->cell->owed_error = err;
}

/* A map that cannot be saved keeps its records, but not once the room for them runs short. */
static bool may_release(struct unionfs *fs)
{
	bool is_short = journal_is_crowded(fs->journal);
	struct node *node;

	guard(&fs->lock);
	TAILQ_FOREACH(node, &fs->recorded, journal.link) {
		if (!node->save.error || !node_is_partial(node))
			continue;
		if (!is_short)
			return false;
		node->cell->map_is_behind = true;
	}
	return true;
}

static int checkpoint(struct unionfs *fs, bool even_if_empty, int *unsaved)
{
	uint64_t idle = journal_position(fs->journal), sealed = journal_seal(fs->journal);
	int err = 0;

	*unsaved = unsaved_flush_all(fs);
	/* Without memory some maps were not even tried, so the journal must keep their records. */
	if (save_deleted(fs) || *unsaved == -ENOMEM)
		return -ENOMEM;
	mtime_close_files(fs);
	if ((sealed || even_if_empty) && buffers_writes(fs))
		err = store_sync_all(fs->upper.root);
	if (err)
		note_loss(fs, err);
	if (err || !may_release(fs))
		return err;
	journal_release(fs->journal, sealed);
	for (struct node *node; (node = unrecord_next(fs, sealed ?: idle));)
		node_put(node);
	return 0;
}

int union_checkpoint(struct tree *tree)
{
	struct unionfs *fs = union_of(tree);
	int unsaved;

	if (mtime_restore_some(fs))
		journal_hurry(fs->journal);
	if (!fs->journal)
		return unsaved_flush_all(fs);
	return checkpoint(fs, false, &unsaved) ?: unsaved;
}

/* Under one lock, so that the last record of a node has its latest attributes. */
static int append(struct node *node, struct store_file *file, struct store_obj *obj,
		  struct record *record, const void *bytes)
{
	struct journal *journal = node->fs->journal;
	struct attr attr;
	int err = 0;

	guard(&node->journal.lock);
	if (record->kind != RECORD_MAP_RANGE && record->kind != RECORD_SYNCED) {
		err = file ? store_file_stat(file, &attr) : store_stat(obj, &attr);
		if (err)
			return err;
		node_adjust(node, &attr);
		record_set_attr(record, &attr);
		mtime_keep(node, record->kind == RECORD_WRITE ? NULL : &attr.mtime);
	}
	record->node = node->id;
	set_recorded(node, BEING_RECORDED);
	err = journal_add(journal, record, bytes);
	if (set_recorded(node, journal_position(journal)) > MANY_FILES)
		journal_hurry(journal);
	return err;
}

static bool gives_blocks(const struct record *record)
{
	return record->kind == RECORD_WRITE ||
	       (record->kind == RECORD_ALLOCATE &&
		(record->flags & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE)));
}

int redo_note(struct node *node, struct store_file *file, struct record record, const void *bytes)
{
	autoput struct store_obj *obj = NULL;
	struct unionfs *fs = node->fs;
	int err = 0, unsaved;

	if (!fs->journal || fs->is_replaying)
		return 0;
	if (!buffers_writes(fs)) {
		if (!gives_blocks(&record) || !node_is_partial(node) ||
		    !(node->save.is_due || node_is_dead(node)))
			return 0;
		record.kind = RECORD_MAP_RANGE;
	} else if (!file) {
		err = node_reach(node, &obj);
	}
	err = err ?: append(node, file, obj, &record, bytes);
	if (!err)
		return 0;
	err = checkpoint(fs, true, &unsaved);
	/* Readers see the change, so it is not refused. An fsync fails until the map is saved. */
	if (!err && node_is_partial(node) && node->save.error)
		node->cell->map_is_behind = true;
	return err;
}

static bool has_records(struct node *node)
{
	guard(&node->fs->lock);
	return node->journal.end;
}

int redo_write_back(struct node *node)
{
	autoput struct store_obj *obj = NULL;
	struct unionfs *fs = node->fs;
	int err;

	if (fs->is_volatile)
		return 0;
	err = unsaved_flush(node);
	/* Without a journal, only the store knows whether it has buffered anything. */
	if (err || !buffers_writes(fs) || (fs->journal && !has_records(node)))
		return err;
	return node_reach(node, &obj) ?: store_barrier(obj);
}

/*
 * libcephfs's fsync waits only for attributes that it sends itself, and an open or a timer may have
 * sent them just before. After a write there is something new to send.
 */
int redo_sync_attributes(struct node *node)
{
	int unsaved;

	if (!buffers_writes(node->fs) || !has_records(node))
		return 0;
	if (S_ISREG(node->type) && !node->cell->mtime.is_set)
		return 0;
	mtime_close_file(node);
	return checkpoint(node->fs, true, &unsaved);
}

uint64_t redo_position(struct node *node)
{
	return has_records(node) ? journal_position(node->fs->journal) : 0;
}

/*
 * A replay takes a file through its old states. Were the host lost just then, what an fsync had
 * made safe would be gone, so this record is not optional.
 */
void redo_mark_synced(struct node *node, uint64_t position)
{
	struct record record = { RECORD_SYNCED, .offset = position };
	int unsaved;

	/* An fsync does not save the map of a deleted file. */
	if (position && !(node_is_dead(node) && node_is_partial(node)) &&
	    append(node, NULL, NULL, &record, NULL))
		checkpoint(node->fs, false, &unsaved);
}

static int resize(struct node *node, uint64_t size)
{
	autoput struct store_obj *obj = NULL;
	bool cut;
	int err = copy_up_resized(node, size, &cut);

	if (err || cut)
		return err;
	return node_reach(node, &obj) ?:
		       store_change(obj, &(struct attr){ .size = size }, CHANGE_SIZE);
}

static int apply(struct node *node, const struct record *record, const void *bytes)
{
	const struct tree_write write = { bytes, record->length, record->offset,
					  .flags = O_WRONLY };
	const struct tree_file file = { .id = node->id };
	ssize_t done;

	switch (record->kind) {
	case RECORD_WRITE:
		done = union_write(&node->fs->tree, NULL, file, &write);
		if (done < 0)
			return (int)done;
		return (uint64_t)done < record->length ? -ENOSPC : 0;
	case RECORD_RESIZE:
		return resize(node, record->length);
	case RECORD_ALLOCATE:
		return union_allocate(&node->fs->tree, file, (int)record->flags, record->offset,
				      record->length);
	case RECORD_MAP_RANGE:
		/* A sync has failed since, and the store may have zeros there. */
		if (record->map_epoch != node->cell->map_epoch)
			return 0;
		return partial_hold(node, record->offset, record->offset + record->length);
	default:
		return 0;
	}
}

void redo_give_up(struct node *node, int err)
{
	node_log_error(node, "changes are lost, since they cannot be made again: %s",
		       strerror(-err));
	node->cell->lost_write = node->fs->lost_write = -EIO;
	node->cell->has_lost_data = true;
}

static int replay_one(void *context, const struct record *record, const void *bytes)
{
	struct unionfs *fs = context;
	autoput_node struct node *node = node_find(fs, record->node), *awake = NULL;
	int err;

	/* It has been deleted and forgotten since. */
	if (!node || !node_has_copy(node) || node->life == LIFE_FORGOTTEN ||
	    node->cell->has_lost_data)
		return 0;
	set_recorded(node, journal_position(fs->journal));
	node->journal.last_record = record->kind == RECORD_MAP_RANGE ? NULL : record;
	err = node_get(fs, node->id, &awake) ?: apply(node, record, bytes);
	if (err)
		redo_give_up(node, err);
	return 0;
}

int redo_replay(struct unionfs *fs)
{
	struct node *node;
	int result;

	if (!fs->is_resumed)
		return 0;
	fs->is_replaying = true;
	store_suspend_quotas(fs->upper.root);
	result = journal_replay(fs->journal, replay_one, fs);
	TAILQ_FOREACH(node, &fs->recorded, journal.link) {
		autoput struct store_obj *obj = NULL;
		int err = 0;

		if (node->journal.last_record && !node->cell->has_lost_data) {
			mtime_keep(node, &node->journal.last_record->mtime);
			err = node_reach(node, &obj) ?:
				      record_apply_attr(node->journal.last_record, obj);
		}
		if (err)
			redo_give_up(node, err);
	}
	store_resume_quotas(fs->upper.root);
	fs->is_replaying = false;
	return result;
}
