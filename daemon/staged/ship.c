// SPDX-License-Identifier: Apache-2.0
/*
 * Whoever needs records to be durable ships all that there are, on its own thread. Those who come
 * meanwhile wait, and then share the next write.
 */
#include "staged/ship.h"

#include <sys/param.h>

#include "base/deadline.h"
#include "staged/bulk.h"
#include "staged/pace.h"
#include "staged/version.h"

/* With nobody waiting, records go after this time, or once there are this many bytes. */
#define SHIP_DELAY_NS (500 * NS_PER_MS)
#define EAGER_BYTES (8ULL << 20)
#define RETRY_NS NS_PER_SECOND

/* One write to the log. */
struct round {
	uint64_t start, end; /* the end falls if there are too many records */
	uint64_t bulk_end; /* 0 if it has no bulk data */
	bool is_full; /* its last record is the one that gave it enough of that */
};

uint64_t ship_unshipped(const struct staged *store)
{
	return store->cell->end - store->cell->shipped + store->bulk_end - store->bulk_shipped;
}

/* Sign the records, and write the bulk data that they name. Returns how many bytes to ship. */
static ssize_t prepare(struct staged *store, struct round *round, char *bytes, size_t size,
		       struct bulk *bulk)
{
	uint64_t bulk_bytes = 0;
	bool is_last = false;
	size_t at = 0;

	while (!is_last && size - at >= RECORD_HEAD_SIZE &&
	       record_read_size(bytes + at) <= size - at) {
		struct log_record record;
		int err = record_decode(bytes + at, record_read_size(bytes + at), &record);

		for (size_t i = 0; !err && i < record.count; i++) {
			const struct item *item = &record.items[i];

			/* The log must say so before a file gets bytes that a crash could orphan. */
			is_last |= item->kind == ITEM_STREAM;
			if (item->kind != ITEM_BULK)
				continue;
			err = bulk_write(bulk, item);
			round->bulk_end = item->source + item->length;
			bulk_bytes += item->length;
		}
		if (err)
			return err;
		round->is_full = bulk_bytes >= BULK_ROUND_BYTES;
		is_last |= round->is_full;
		record_sign(bytes + at, store->cell->log_id, round->start + at, round->start);
		at += record_read_size(bytes + at);
	}
	return (ssize_t)at;
}

static int ship_round(struct staged *store, struct round *round)
{
	size_t size = MIN(round->end - round->start, RECORD_MAX_SIZE);
	autoclose_bulk struct bulk *bulk = take(&store->next_bulk), *next = NULL;
	autofree char *bytes = size ? malloc(size) : NULL;
	ssize_t taken;
	int err;

	if (!bytes)
		return size ? -ENOMEM : 0;
	if (!bulk)
		bulk = bulk_new(store);
	spool_read(&store->records, round->start, bytes, size);
	taken = bulk ? prepare(store, round, bytes, size, bulk) : -ENOMEM;
	if (taken < 0)
		return (int)taken;
	if (round->is_full && (size_t)taken < size)
		next = bulk_begin_ahead(store, bytes + taken, size - taken);
	/* The data first: after a crash, a record of bulk data must find it in its file. */
	err = bulk_sync(bulk) ?: logfile_write(&store->log, round->start, bytes, taken);
	if (next && !bulk_await(next) && !err)
		store->next_bulk = take(&next);
	if (!err)
		round->end = round->start + taken;
	return err;
}

static void begin_turn(struct staged *store)
{
	store->is_shipping = true;
	store->shipping_since = monotonic_ns();
	pthread_mutex_unlock(&store->lock);
}

static void end_turn(struct staged *store)
{
	pthread_mutex_lock(&store->lock);
	store->is_shipping = false;
	pthread_cond_broadcast(&store->changed);
}

/* Nobody else is shipping. */
static int take_turn(struct staged *store, struct error *error)
{
	const uint64_t end = store->cell->end;
	struct round round = { store->cell->shipped, .end = end };
	bool has_log = store->log_state == LOG_ON;
	int err;

	begin_turn(store);
	err = has_log ? 0 : PAST_QUOTAS(store, version_begin_log(store));
	has_log = !err;
	err = err ?: PAST_QUOTAS(store, ship_round(store, &round));
	end_turn(store);

	store->log_state = has_log ? LOG_ON : LOG_UNSURE;
	store->wants_log &= !has_log;
	if (err)
		error_errno(error, err, "cannot write to the log in CephFS");
	worker_report(&store->shipper, err, error);
	if (err)
		return err;
	store->cell->shipped = round.end;
	if (round.end == end)
		store->unshipped_since = store->shipping_since;
	if (round.bulk_end) {
		store->bulk_shipped = round.bulk_end;
		spool_drop(&store->bulk,
			   round.bulk_end == store->bulk_end ? UINT64_MAX : round.bulk_end);
	}
	store->progress++;
	pace_count(store);
	return 0;
}

int ship_until(struct staged *store, uint64_t position, struct error *error)
{
	int err = 0;

	/* A successor has yet to open the log, though its predecessor may have shipped these. */
	while (!err && position > store->cell->start &&
	       (position > store->cell->shipped || store->log_state != LOG_ON)) {
		if (store->is_shipping)
			pthread_cond_wait(&store->changed, &store->lock);
		else
			err = take_turn(store, error);
	}
	return err;
}

int ship_end_log(struct staged *store, struct error *error)
{
	int err;

	while (store->is_shipping)
		pthread_cond_wait(&store->changed, &store->lock);
	if (store->cell->start != store->cell->end)
		return 0;
	store->wants_log = false;
	if (store->log_state == LOG_OFF)
		return 0;
	store->log_state = LOG_UNSURE;
	begin_turn(store);
	err = version_end_log(store);
	end_turn(store);
	if (err)
		return error_errno(error, err, "cannot record that the log is empty");
	store->log_state = LOG_OFF;
	/* Nothing is left that it would try again. */
	worker_report(&store->shipper, 0, error);
	return 0;
}

/* An fsync may be about to come, and should not have to begin the log first. */
static bool is_pressing(const struct staged *store)
{
	return store->log_state != LOG_ON || ship_unshipped(store) >= EAGER_BYTES;
}

void ship_notice(struct staged *store, uint64_t position)
{
	if (position == store->cell->shipped)
		store->unshipped_since = monotonic_ns();
	if (is_pressing(store))
		worker_wake(&store->shipper);
	else
		worker_start(&store->shipper);
}

void ship_run(struct staged *store)
{
	uint64_t retry_at = 0;

	while (!store->is_closing && (store->wants_log || ship_unshipped(store))) {
		uint64_t due = is_pressing(store) ? 0 : store->unshipped_since + SHIP_DELAY_NS;
		struct error error;

		due = MAX(due, retry_at);
		if (monotonic_ns() < due)
			staged_wait(store, &store->shipper.wake, due);
		else if (store->is_shipping)
			pthread_cond_wait(&store->changed, &store->lock);
		else if (take_turn(store, &error))
			retry_at = monotonic_ns() + RETRY_NS;
	}
}
