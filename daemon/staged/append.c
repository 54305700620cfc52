// SPDX-License-Identifier: Apache-2.0
#include "staged/append.h"

#include <string.h>
#include <sys/param.h>

#include "base/array.h"
#include "base/log.h"
#include "staged/pace.h"
#include "staged/ship.h"

/* Larger batches cancel more and sync less. Smaller ones give their memory back sooner. */
#define BATCH_DELTAS 2048
#define BATCH_RECORDS 32768
#define BATCH_BYTES (32ULL << 20)
#define BATCHES_PER_BACKLOG 8

static void emit(void *context, size_t offset, const void *bytes, size_t size)
{
	struct staged *store = context;

	spool_write(&store->records, store->cell->end + offset, bytes, size);
}

int append_prelude(struct staged *store, struct log_record *record)
{
	uint64_t position = store->cell->end;
	size_t size = record_size(record);
	int err;

	if (store->broken)
		return store->broken;
	if (size > RECORD_MAX_SIZE)
		return -E2BIG;
	err = spool_reserve(&store->records, position, size);
	if (err)
		return err;
	record_encode(record, emit, store);
	/* First, so that a record which cannot be replayed never reaches the log. */
	err = batch_replay(store, record, position);
	if (err) {
		log_error(
			"cannot stage a change (%s); the upper layer is closed until it is mounted again",
			strerror(-err));
		store->broken = -EIO;
		return err;
	}
	store->cell->end = position + size;
	pace_count(store);
	ship_notice(store, position);
	worker_start(&store->applier);
	return 0;
}

int append_seal(struct staged *store)
{
	struct log_record record = { 1, { { .kind = ITEM_SEAL } } };

	return batch_open(store) ? append_prelude(store, &record) : 0;
}

static bool is_full(struct staged *store, const struct batch *batch)
{
	uint64_t bytes = store->cell->end - batch->start + batch->delta_count * DELTA_BYTES;

	return batch->delta_count >= BATCH_DELTAS || batch->record_count >= BATCH_RECORDS ||
	       bytes >= MIN(BATCH_BYTES, pace_share(store) / BATCHES_PER_BACKLOG);
}

int append_change(struct staged *store, struct log_record *record)
{
	int err = append_prelude(store, record);

	if (!err && is_full(store, batch_open(store)) && !append_seal(store))
		worker_wake(&store->applier);
	return err;
}

static int append_description(struct inode *inode)
{
	const struct dir_entry *name = inode_is_root(inode) ? NULL : LIST_FIRST(&inode->names);
	struct log_record record = { 0 };

	record_add(&record,
		   (struct item){ ITEM_KNOWN, inode_number(inode),
				  .dir = name ? inode_number(name->dir) : 0, .attr = inode->attr,
				  .name = name ? name->name : NULL, .value = inode->target,
				  .value_size = inode->target ? strlen(inode->target) : 0 });
	record_add(&record,
		   (struct item){ ITEM_KNOWN_XATTRS, inode_number(inode),
				  .value = inode->xattrs.bytes, .value_size = inode->xattrs.size });
	return append_prelude(inode->store, &record);
}

int append_known(struct inode *inode)
{
	autofree struct inode **unknown = NULL;
	size_t count = 0;
	int err = inode->attr.nlink ? 0 : -ESTALE;

	while (!err && !batch_find_delta(inode)) {
		struct inode **slot = array_push(&unknown, &count);

		if (!slot)
			return -ENOMEM;
		*slot = inode;
		if (inode_is_root(inode))
			break;
		/* Without a name nobody could find it after a crash. A forged log may have a loop. */
		if (LIST_EMPTY(&inode->names) || count > inode->store->inodes.count)
			return -ESTALE;
		inode = LIST_FIRST(&inode->names)->dir;
	}
	while (!err && count)
		err = append_description(unknown[--count]);
	return err;
}
