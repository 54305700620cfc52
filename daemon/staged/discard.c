// SPDX-License-Identifier: Apache-2.0
/*
 * A full pool takes no record, so no deletion could ever be applied. The MDS can still shorten a
 * file. So deleted files are emptied ahead of the log, and keep their names until it has caught up.
 * If the host is lost meanwhile, they are back without their data.
 */
#include "staged/discard.h"

#include <string.h>
#include <sys/param.h>

#include "staged/batch.h"
#include "staged/stored.h"

/* Such as a block map, which a file that lives on may need in the state that the log has. */
static bool is_private(const struct delta *delta)
{
	while (delta->depth > 1)
		delta = delta->origin_dir;
	return delta->origin_name && !strcmp(delta->origin_name, NAME_PRIVATE);
}

void discard_note_space(struct staged *store)
{
	struct staged_cell *cell = store->cell;

	if (!staged_lacks_space(store))
		cell->full_since = 0;
	else if (!cell->full_since)
		cell->full_since =
			store->data_end > cell->shipped ? cell->end : MAX(cell->shipped, 1);
}

static bool may_discard(const struct delta *delta)
{
	const struct inode *inode = delta->inode;
	const struct staged_cell *cell = inode->store->cell;

	if (!S_ISREG(inode->type) || !inode->died_at || delta != TAILQ_FIRST(&inode->deltas))
		return false;
	if (inode->data.unlinked_at > cell->shipped && inode->data.unlinked_at <= cell->full_since)
		return false;
	/* What has replaced a file may be lost with the host, and then the old data must be there. */
	return !inode->data.is_discarded && !inode->data.is_replaced && !is_private(delta);
}

static int empty(struct inode *inode)
{
	autoput struct store_obj *obj = NULL;
	int err;

	guard(&inode->write_lock);
	err = stored_find(inode, &obj);
	if (err)
		return err == -ENOENT ? 0 : err;
	return store_change(obj, &(struct attr){ .size = 0 }, CHANGE_SIZE);
}

/* The lists only grow while the lock is dropped, since this thread alone retires batches. */
void discard_deleted(struct staged *store)
{
	struct batch *batch;
	struct delta *delta;

	TAILQ_FOREACH(batch, &store->batches, link) {
		STAILQ_FOREACH(delta, &batch->deltas, link) {
			int err;

			if (store->is_closing || !store->cell->full_since || !may_discard(delta))
				continue;
			pthread_mutex_unlock(&store->lock);
			err = empty(delta->inode);
			pthread_mutex_lock(&store->lock);
			delta->inode->data.is_discarded = !err;
		}
	}
}
