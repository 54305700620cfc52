// SPDX-License-Identifier: Apache-2.0
#include "union/recover/redo.h"

#include <errno.h>
#include <string.h>

#include "union/blocks/partial.h"
#include "union/blocks/small.h"
#include "union/blocks/unsaved.h"

/* Each file costs a successor a few calls, and this keeps its pause short. */
#define MANY_FILES 128
#define BEING_RECORDED UINT64_MAX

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

static int checkpoint(struct unionfs *fs, int *unsaved)
{
	uint64_t idle = journal_position(fs->journal), sealed = journal_seal(fs->journal);

	*unsaved = unsaved_flush_all(fs);
	/* Without memory some maps were not even tried, so the journal must keep their records. */
	if (save_deleted(fs) || *unsaved == -ENOMEM)
		return -ENOMEM;
	if (!may_release(fs))
		return 0;
	journal_release(fs->journal, sealed);
	for (struct node *node; (node = unrecord_next(fs, sealed ?: idle));)
		node_put(node);
	return 0;
}

int union_checkpoint(struct tree *tree)
{
	struct unionfs *fs = union_of(tree);
	int unsaved, err;

	if (fs->journal)
		err = checkpoint(fs, &unsaved) ?: unsaved;
	else
		err = unsaved_flush_all(fs);
	if (small_complete_some(fs) && fs->journal)
		journal_hurry(fs->journal);
	return err;
}

/* Under one lock, so that no checkpoint takes the node for done while a record is on its way. */
static int append(struct node *node, const struct record *record)
{
	struct journal *journal = node->fs->journal;
	int err;

	guard(&node->journal.lock);
	set_recorded(node, BEING_RECORDED);
	err = journal_add(journal, record, NULL);
	if (set_recorded(node, journal_position(journal)) > MANY_FILES)
		journal_hurry(journal);
	return err;
}

int redo_note(struct node *node, uint32_t map_epoch, uint64_t offset, uint64_t length)
{
	const struct record record = { RECORD_MAP_RANGE, .node = node->id, .offset = offset,
				       .length = length, .map_epoch = map_epoch };
	int err, unsaved;

	if (!node->fs->journal || !node_is_partial(node) ||
	    !(node->save.is_due || node_is_dead(node)))
		return 0;
	if (!append(node, &record))
		return 0;
	err = checkpoint(node->fs, &unsaved);
	/* Readers see the change, so it is not refused. An fsync fails until the map is saved. */
	if (!err && node_is_partial(node) && node->save.error)
		node->cell->map_is_behind = true;
	return err;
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

	(void)bytes;
	/* It has been deleted and forgotten since. */
	if (!node || !node_has_copy(node) || node->life == LIFE_FORGOTTEN ||
	    node->cell->has_lost_data)
		return 0;
	set_recorded(node, journal_position(fs->journal));
	err = node_get(fs, node->id, &awake);
	/* If a sync has failed since, the store may have zeros there. */
	if (!err && record->map_epoch == node->cell->map_epoch)
		err = partial_hold(node, record->offset, record->offset + record->length);
	if (err)
		redo_give_up(node, err);
	return 0;
}

int redo_replay(struct unionfs *fs)
{
	return fs->is_resumed ? journal_replay(fs->journal, replay_one, fs) : 0;
}
