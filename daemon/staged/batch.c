// SPDX-License-Identifier: Apache-2.0
/* New records and recovered ones take the same way through here, so each item is checked. */
#include "staged/batch.h"

#include <string.h>
#include <sys/param.h>

#include "base/deadline.h"
#include "staged/allowance.h"
#include "staged/bulk.h"

struct batch *batch_open(struct staged *store)
{
	struct batch *last = TAILQ_LAST(&store->batches, batch_list);

	return last && !last->end ? last : NULL;
}

struct delta *batch_find_delta(struct inode *inode)
{
	struct delta *last = inode ? TAILQ_LAST(&inode->deltas, delta_list) : NULL;

	return last && !last->batch->end ? last : NULL;
}

static struct delta *delta_of(struct staged *store, uint64_t number)
{
	return batch_find_delta(view_find(store, number));
}

static struct batch *batch_begin(struct staged *store, uint64_t position)
{
	struct batch *batch = malloc(sizeof(*batch));

	if (!batch)
		return NULL;
	*batch = (struct batch){ .start = position, .began_at = monotonic_ns() };
	STAILQ_INIT(&batch->deltas);
	STAILQ_INIT(&batch->changes);
	TAILQ_INSERT_TAIL(&store->batches, batch, link);
	return batch;
}

/* It makes the inode if the view lacks it. */
static int add_delta(struct staged *store, const struct item *item, struct delta **out)
{
	struct inode *inode = view_find(store, item->inode);
	autofree struct delta *delta = malloc(sizeof(*delta));
	struct batch *batch = batch_open(store);
	struct attr attr = item->attr;

	if (!item->inode || batch_find_delta(inode) ||
	    (inode && inode->type != (attr.mode & S_IFMT)))
		return -EBADMSG;
	if (!delta)
		return -ENOMEM;
	attr.ino = item->inode;
	inode = inode ? inode_hold(inode) : view_add(store, &attr, item->value, item->value_size);
	if (!inode)
		return -ENOMEM;
	inode_set_attr(inode, &attr);
	/* A file that grows slowly is no stream, however long it gets. */
	inode->data.appended = inode->data.appended >= 2 * BULK_THRESHOLD ? BULK_THRESHOLD : 0;
	*delta = (struct delta){ batch, inode, .old_attr = attr, .attr = attr, .cut = NO_CUT };
	TAILQ_INSERT_TAIL(&inode->deltas, delta, history);
	STAILQ_INSERT_TAIL(&batch->deltas, delta, link);
	batch->delta_count++;
	store->delta_count++;
	*out = take(&delta);
	return 0;
}

static bool is_place(const struct delta *dir, const char *name)
{
	return dir && S_ISDIR(dir->inode->type) && *name && !strchr(name, '/') &&
	       strcmp(name, ".") != 0 && strcmp(name, "..") != 0 &&
	       (dir->inode != dir->inode->store->area || strcmp(name, STAGED_LOG_DIR) != 0);
}

static int replay_known(struct staged *store, const struct item *item)
{
	struct inode *known = view_find(store, item->inode);
	struct delta *dir = delta_of(store, item->dir), *delta;
	struct dir_entry *entry;
	int err;

	if (known && inode_is_root(known))
		return add_delta(store, item, &delta);
	if (!is_place(dir, item->name) || dir->is_new)
		return -EBADMSG;
	entry = entry_find(dir->inode, item->name);
	if (entry && (!known || entry->inode != known))
		return -EBADMSG;
	err = add_delta(store, item, &delta);
	if (err)
		return err;
	delta->origin_name = strdup(item->name);
	if (!delta->origin_name || !entry_set(dir->inode, item->name, delta->inode))
		return -ENOMEM;
	delta->origin_dir = dir;
	delta->depth = dir->depth + 1;
	return 0;
}

static int replay_new(struct staged *store, const struct item *item)
{
	uint64_t number = item->inode ^ LAYER_INO_STAGED;
	struct delta *delta;
	int err;

	if (number >= LAYER_INO_STAGED || view_find(store, item->inode))
		return -EBADMSG;
	err = add_delta(store, item, &delta);
	if (err)
		return err;
	delta->is_new = delta->inode->entries.is_complete = true;
	delta->inode->data.layout_dir = item->dir;
	allowance_count(&store->allowance, &(struct attr){ 0 }, &delta->attr);
	store->cell->next_number = MAX(store->cell->next_number, number + 1);
	return 0;
}

/* The batch's first change of a name. @old is what it led to. */
static struct name_change *add_change(struct delta *dir, struct dir_entry *entry, struct delta *old)
{
	struct name_change *change = malloc(sizeof(*change));

	if (!change)
		return NULL;
	*change = (struct name_change){ entry, dir, .old = old };
	STAILQ_INSERT_TAIL(&dir->batch->changes, change, link);
	if (old && old->origin_dir == dir && !strcmp(old->origin_name, entry->name))
		old->origin_change = change;
	entry->change = change;
	return change;
}

/* A union replaces a file that is open in two steps, so the name remembers it. */
static void note_replacement(struct dir_entry *entry, struct delta *old, struct delta *new)
{
	struct inode *replaced;

	if (old && S_ISREG(old->inode->type))
		entry->lost = inode_number(old->inode);
	replaced = new && new->attr.size ? view_find(new->inode->store, entry->lost) : NULL;
	if (replaced && replaced != new->inode)
		replaced->data.is_replaced = true;
}

static int replay_name(struct staged *store, struct delta *dir, const struct item *item,
		       uint64_t end)
{
	struct delta *old = delta_of(store, item->old), *new = delta_of(store, item->new);
	struct name_change *change;
	struct dir_entry *entry;

	if (!is_place(dir, item->name) || (item->old && !old) || (item->new && !new) ||
	    (new && inode_is_root(new->inode)))
		return -EBADMSG;
	entry = entry_find(dir->inode, item->name);
	if (entry && inode_number(entry->inode) != item->old)
		return -EBADMSG;
	entry = entry_set(dir->inode, item->name, new ? new->inode : NULL);
	if (!entry)
		return -ENOMEM;
	change = entry->change;
	if (!change || change->dir != dir)
		change = add_change(dir, entry, old);
	if (!change)
		return -ENOMEM;
	if (change->new)
		LIST_REMOVE(change, alias);
	change->new = new;
	if (new)
		LIST_INSERT_HEAD(&new->names, change, alias);
	dir->has_new_entries = true;
	/* A union keeps a deleted file in the work area for as long as it may be open. */
	if (old && dir->inode != store->area)
		old->inode->data.unlinked_at = end;
	note_replacement(entry, old, new);
	return 0;
}

static int replay_attr(struct delta *delta, const struct item *item, uint64_t end)
{
	if ((item->attr.mode & S_IFMT) != delta->inode->type)
		return -EBADMSG;
	allowance_count(&delta->inode->store->allowance, &delta->attr, &item->attr);
	inode_set_attr(delta->inode, &item->attr);
	delta->attr = delta->inode->attr;
	delta->inode->died_at = item->attr.nlink ? 0 : end;
	return 0;
}

static int replay_xattr(struct delta *delta, const struct item *item)
{
	struct xattrs *all = &delta->inode->xattrs;

	if (item->kind == ITEM_REMOVE_XATTR) {
		xattrs_remove(all, item->name);
		xattrs_remove(&delta->set_xattrs, item->name);
		return xattrs_set(&delta->removed_xattrs, item->name, NULL, 0);
	}
	xattrs_remove(&delta->removed_xattrs, item->name);
	return xattrs_set(&delta->set_xattrs, item->name, item->value, item->value_size) ?:
		       xattrs_set(all, item->name, item->value, item->value_size);
}

static int add_extent(struct delta *delta, enum extent_kind kind, uint64_t offset, uint64_t length,
		      uint64_t source)
{
	struct inode *inode = delta->inode;

	if (!length || length > INT64_MAX - offset)
		return -EBADMSG;
	inode->data.frontier = MAX(inode->data.frontier, offset + length);
	return extents_add(&delta->extents,
			   (struct extent){ offset, offset + length, source, kind });
}

static int replay_bulk(struct staged *store, struct delta *delta, const struct item *item,
		       uint64_t position)
{
	if (!delta->is_streamed || item->length > BULK_MAX_WRITE || item->source > INT64_MAX ||
	    item->source < store->bulk_end)
		return -EBADMSG;
	/* A successor learns here where the spool's bytes begin. */
	if (store->bulk_shipped == store->bulk_end)
		store->bulk_shipped = item->source;
	store->bulk_end = item->source + item->length;
	if (position < store->cell->shipped)
		store->bulk_shipped = store->bulk_end;
	return add_extent(delta, EXTENT_BULK, item->offset, item->length, item->source);
}

static int replay_data(struct staged *store, struct delta *delta, const struct item *item,
		       uint64_t position)
{
	struct inode *inode = delta->inode;

	if (!S_ISREG(inode->type) || item->offset > INT64_MAX)
		return -EBADMSG;
	delta->has_new_data = true;
	switch (item->kind) {
	case ITEM_WRITE:
		return add_extent(delta, EXTENT_LOGGED, item->offset, item->value_size,
				  position + item->value_offset);
	case ITEM_BULK:
		return replay_bulk(store, delta, item, position);
	case ITEM_HOLE:
		return add_extent(delta, EXTENT_HOLE, item->offset, item->length, 0);
	case ITEM_STREAM:
		delta->is_streamed = inode->data.is_streamed = true;
		inode->data.frontier = item->offset;
		return 0;
	default:
		inode->data.cuts++;
		extents_cut(&delta->extents, item->offset);
		delta->cut = MIN(delta->cut, item->offset);
		inode->data.frontier = MIN(inode->data.frontier, item->offset);
		return 0;
	}
}

/* @position and @end are its record's. */
static int replay_item(struct staged *store, const struct item *item, uint64_t position,
		       uint64_t end)
{
	struct delta *delta = delta_of(store, item->inode);
	struct batch *batch = batch_open(store);

	if (!batch)
		return -EBADMSG;
	if (item->kind == ITEM_SEAL) {
		batch->end = end;
		batch->sealed_at = monotonic_ns();
		batch->turnover = store->allowance.counted;
		return 0;
	}
	if (item->kind == ITEM_KNOWN)
		return replay_known(store, item);
	if (item->kind == ITEM_NEW)
		return replay_new(store, item);
	if (!delta)
		return -EBADMSG;

	switch (item->kind) {
	case ITEM_KNOWN_XATTRS:
		return xattrs_assign(&delta->inode->xattrs, item->value, item->value_size);
	case ITEM_ATTR:
		return replay_attr(delta, item, end);
	case ITEM_NAME:
		return replay_name(store, delta, item, end);
	case ITEM_SET_XATTR:
	case ITEM_REMOVE_XATTR:
		return replay_xattr(delta, item);
	case ITEM_LAYOUT:
		delta->inode->data.layout_dir = item->dir;
		return 0;
	case ITEM_WRITE:
	case ITEM_BULK:
		store->data_end = end;
		return replay_data(store, delta, item, position);
	default:
		return replay_data(store, delta, item, position);
	}
}

int batch_replay(struct staged *store, const struct log_record *record, uint64_t position)
{
	struct batch *batch = batch_open(store) ?: batch_begin(store, position);
	uint64_t end = position + record_size(record);
	int err = batch ? 0 : -ENOMEM;

	for (size_t i = 0; !err && i < record->count; i++)
		err = replay_item(store, &record->items[i], position, end);
	if (!err)
		batch->record_count++;
	return err;
}

static void delta_free(struct delta *delta)
{
	struct inode *inode = delta->inode;

	TAILQ_REMOVE(&inode->deltas, delta, history);
	/* Each that is held takes memory in the client, and a capability that the MDS may want. */
	if (TAILQ_EMPTY(&inode->deltas) && !inode_is_root(inode))
		store_put(take(&inode->stored));
	inode_release(inode);
	xattrs_free(&delta->set_xattrs);
	xattrs_free(&delta->removed_xattrs);
	free(delta->extents.items);
	free(delta->origin_name);
	free(delta);
}

void batch_retire(struct staged *store)
{
	struct batch *batch = TAILQ_FIRST(&store->batches);

	for (struct name_change *change = STAILQ_FIRST(&batch->changes), *next; change;
	     change = next) {
		next = STAILQ_NEXT(change, link);
		if (change->entry->change == change)
			entry_settle(change->entry);
		free(change);
	}
	for (struct delta *delta = STAILQ_FIRST(&batch->deltas), *next; delta; delta = next) {
		next = STAILQ_NEXT(delta, link);
		delta_free(delta);
	}
	store->delta_count -= batch->delta_count;
	store->retired++;
	store->moves++;
	TAILQ_REMOVE(&store->batches, batch, link);
	free(batch);
}
