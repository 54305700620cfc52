// SPDX-License-Identifier: Apache-2.0
/*
 * The log ends at the first place that holds no good record. A crash may leave parts of the last
 * write beyond that, which nobody was told are durable. But if a record there says that this place
 * was durable, the log is damaged.
 */
#include "staged/recover.h"

#include <sys/param.h>

#include "base/log.h"
#include "staged/append.h"

/* A batch gives fewer numbers than this. */
#define SKIPPED_NUMBERS (1U << 16)

struct scan {
	struct staged *store;
	uint64_t limit; /* of what has been read */
	char *buffer; /* for one record */
};

static int keep_bytes(void *context, uint64_t position, const void *bytes, size_t size)
{
	struct scan *scan = context;
	int err = spool_reserve(&scan->store->records, position, size);

	if (err)
		return err;
	spool_write(&scan->store->records, position, bytes, size);
	scan->limit = position + size;
	return 0;
}

/* The size of the good record at @position, which is then in the buffer, or 0. */
static size_t read_record(struct scan *scan, uint64_t position)
{
	struct spool *spool = &scan->store->records;
	size_t size;

	if (scan->limit - position < RECORD_HEAD_SIZE)
		return 0;
	spool_read(spool, position, scan->buffer, RECORD_HEAD_SIZE);
	size = record_read_size(scan->buffer);
	if (!record_is_at(scan->buffer, position) || size > scan->limit - position)
		return 0;
	spool_read(spool, position, scan->buffer, size);
	return record_is_signed(scan->buffer, scan->store->cell->log_id) ? size : 0;
}

static bool was_durable(struct scan *scan, uint64_t end)
{
	for (uint64_t position = end; position < scan->limit;) {
		size_t size = read_record(scan, position);

		if (size && record_read_durable(scan->buffer) > end)
			return true;
		position += MAX(size, RECORD_ALIGNMENT);
	}
	return false;
}

static int read_head(struct staged *store, struct log_head *head, struct error *error)
{
	int err = logfile_open(&store->log, store->area->stored, false) ?:
			  logfile_read_head(&store->log, head);

	if (err == -ENOENT || (!err && head->id != store->cell->log_id))
		return error_set(
			error, -ENOENT,
			"the upper layer's latest changes are in a log that this work directory does not have; mount it with its last one, or give them up with tenantctl check --repair");
	if (err == -EBADMSG)
		return error_set(
			error, err,
			"the head of its log is damaged; tenantctl check --repair gives up the changes in that log");
	if (err == -EPROTONOSUPPORT)
		return error_set(error, err, "its log is of a newer version than this program's");
	if (err)
		return error_errno(error, err, "cannot read its log");
	return 0;
}

static int check_origin(struct staged *store, const struct log_head *head, uint64_t end,
			struct error *error)
{
	if (end == head->start ||
	    (head->upper_ino == store->upper->ino && head->area_ino == inode_number(store->area)))
		return 0;
	return error_set(
		error, -ENOENT,
		"the layer was copied while its log had changes, which fit only the original; tenantctl check --repair gives them up");
}

static int cut_damage(struct staged *store, uint64_t end, struct error *error)
{
	uint64_t whole = end - store->cell->start;

	if (!store->cuts_damage)
		return error_set(
			error, -EBADMSG,
			"its log is damaged after %ju bytes; tenantctl check --repair keeps the changes before that",
			(uintmax_t)whole);
	log_warning("an upper layer's log is damaged after %ju bytes, and ends there now",
		    (uintmax_t)whole);
	/* The tree may have inodes whose records are gone. */
	store->cell->next_number += SKIPPED_NUMBERS;
	return 0;
}

int recover_log(struct staged *store, struct error *error)
{
	autofree char *buffer = malloc(RECORD_MAX_SIZE);
	struct staged_cell *cell = store->cell;
	struct log_head head = { 0 };
	int has_gap, err = read_head(store, &head, error);
	struct scan scan = { store, head.start, buffer };
	uint64_t end = head.start;

	if (err)
		return err;
	has_gap = buffer ? logfile_read(&store->log, head.start, keep_bytes, &scan) : -ENOMEM;
	if (has_gap < 0)
		return error_errno(error, has_gap, "cannot read its log");
	for (size_t size; (size = read_record(&scan, end));)
		end += size;
	err = check_origin(store, &head, end, error);
	if (err)
		return err;
	cell->start = head.start;
	cell->shipped = cell->end = end;
	cell->next_number = MAX(cell->next_number, head.next_number);
	err = has_gap || was_durable(&scan, end) ? cut_damage(store, end, error) : 0;
	spool_cut(&store->records, end == head.start ? 0 : end);
	return err;
}

static int find_record(void *context, uint64_t position, const void *bytes, size_t size)
{
	(void)context;
	return size >= RECORD_HEAD_SIZE && record_is_at(bytes, position) ? -EEXIST : -ENOENT;
}

int recover_check_area(struct staged *store, struct error *error)
{
	struct log_head head;
	int err = logfile_open(&store->log, store->area->stored, false) ?:
			  logfile_read_head(&store->log, &head);

	if (!err && head.upper_ino != store->upper->ino)
		err = logfile_read(&store->log, head.start, find_record, NULL);
	if (err == -EEXIST || err == -EPROTONOSUPPORT)
		return error_set(
			error, -EEXIST,
			"it holds the log of another upper layer; mount that layer with it once, or else empty it");
	if (err < 0 && err != -ENOENT && err != -EBADMSG)
		return error_errno(error, err, "cannot read an old log");
	return 0;
}

static int replay_spool(struct staged *store, uint64_t *position)
{
	autofree char *buffer = malloc(RECORD_MAX_SIZE);
	int err = buffer ? 0 : -ENOMEM;

	while (!err && *position < store->cell->end) {
		struct log_record record;
		size_t size;

		spool_read(&store->records, *position, buffer, RECORD_HEAD_SIZE);
		size = record_read_size(buffer);
		if (!size || size > store->cell->end - *position)
			return -EBADMSG;
		spool_read(&store->records, *position, buffer, size);
		err = record_decode(buffer, size, &record) ?:
							     batch_replay(store, &record, *position);
		*position += err ? 0 : size;
	}
	return err;
}

int recover_view(struct staged *store, struct error *error)
{
	uint64_t position = store->cell->start;
	int err;

	guard(&store->lock);
	err = replay_spool(store, &position);
	if (err)
		return error_errno(error, err, "cannot replay its log after %ju bytes",
				   (uintmax_t)(position - store->cell->start));
	if (!TAILQ_EMPTY(&store->batches))
		TAILQ_FIRST(&store->batches)->was_tried = true;
	/* A predecessor may have died with room for a record reserved, or while it dropped some. */
	spool_cut(&store->records, TAILQ_EMPTY(&store->batches) ? 0 : store->cell->end);
	spool_drop(&store->bulk,
		   store->bulk_shipped == store->bulk_end ? UINT64_MAX : store->bulk_shipped);
	return 0;
}

/* Those bytes belong to the last batch, since a seal is shipped after its batch's data. */
int recover_streams(struct staged *store)
{
	struct batch *batch;
	struct delta *delta;
	int err = 0;

	guard(&store->lock);
	batch = batch_open(store);
	if (!batch)
		return 0;
	STAILQ_FOREACH(delta, &batch->deltas, link) {
		struct log_record cut = { 1,
					  { { ITEM_CUT, inode_number(delta->inode),
					      .offset = delta->inode->data.frontier } } };

		if (!err && delta->is_streamed)
			err = append_prelude(store, &cut);
	}
	return err ?: append_seal(store);
}
