// SPDX-License-Identifier: Apache-2.0
/* Opening and closing a staged store. */
#include <string.h>

#include "base/deadline.h"
#include "base/log.h"
#include "staged/allowance.h"
#include "staged/append.h"
#include "staged/applier.h"
#include "staged/bulk.h"
#include "staged/load.h"
#include "staged/ops.h"
#include "staged/pace.h"
#include "staged/recover.h"
#include "staged/ship.h"
#include "staged/version.h"

static void stop_workers(struct staged *store)
{
	store->is_closing = true;
	pthread_cond_signal(&store->shipper.wake);
	pthread_cond_signal(&store->applier.wake);
	pthread_cond_broadcast(&store->changed);
	while (store->shipper.is_running || store->applier.is_running || store->asker.is_running)
		pthread_cond_wait(&store->changed, &store->lock);
}

/* No worker runs. */
static void staged_free(struct staged *store)
{
	bulk_free(store->next_bulk);
	store_put(store->root_obj);
	store_put(store->area_obj);
	while (!TAILQ_EMPTY(&store->batches))
		batch_retire(store);
	view_free(store);
	logfile_close(&store->log);
	/* First, since a successor that finds the cell relies on the spools. */
	cell_free(store->section, store->cell);
	spool_close(&store->records);
	spool_close(&store->bulk);
	store->room->used -= store->counted;
	store->room->stores--;
	free(store);
}

static int open_root(struct staged *store, struct store_obj *stored, struct inode **inode,
		     struct store_obj **out)
{
	autofree struct staged_obj *obj = malloc(sizeof(*obj));
	int err = obj ? load_root(store, stored, inode) : -ENOMEM;

	guard(&store->lock);
	if (!err)
		*out = staged_wrap(take(&obj), *inode);
	return err;
}

/* The numbers that the layer's inodes have stored count only under the key that they were given. */
static void renumber(struct staged_cell *cell)
{
	arc4random_buf(&cell->number_key, sizeof(cell->number_key));
	cell->next_number = 1;
}

static int start_anew(struct staged *store, struct error *error)
{
	int err = logfile_remove(&store->log, store->area->stored);

	arc4random_buf(&store->cell->log_id, sizeof(store->cell->log_id));
	return err ? error_errno(error, err, "cannot remove an old log") : 0;
}

static int take_over_log(struct staged *store, struct error *error)
{
	struct staged_cell *cell = store->cell;
	int err = recover_log(store, error);

	if (store->cuts_damage && (err == -ENOENT || err == -EBADMSG)) {
		log_warning("an upper layer's log is given up: %s", error->text);
		spool_cut(&store->records, 0);
		renumber(cell);
		err = logfile_rescue(&store->log, store->area->stored);
		if (err)
			return error_errno(error, err, "cannot save the files in its log");
		return start_anew(store, error);
	}
	err = err ?: recover_view(store, error);
	if (err)
		return err;
	/* Or what is left of the last write could later pass for records. */
	err = logfile_keep(&store->log, cell->start, cell->end) ?: recover_streams(store);
	return err ? error_errno(error, err, "cannot take over its log") : 0;
}

/* With nothing from a predecessor. */
static int start(struct staged *store, struct error *error)
{
	int err;

	spool_cut(&store->records, 0);
	spool_cut(&store->bulk, 0);
	store->wants_log = true;
	if (store->upper->has_log)
		err = take_over_log(store, error);
	else
		err = recover_check_area(store, error) ?: start_anew(store, error);
	if (!err)
		cell_show(store->cell, CELL_STAGED);
	return err;
}

static int read_allowance(struct staged *store)
{
	guard(&store->lock);
	return allowance_read(store);
}

static int open_store(struct staged *store, struct store_obj *area, struct error *error)
{
	bool is_inherited;
	int err;

	store->cell = section_inherit(store->section, CELL_STAGED);
	is_inherited = store->cell;
	if (!is_inherited)
		store->cell = cell_new(store->section, sizeof(*store->cell));
	err = spool_open(&store->records, store->section, CELL_RECORDS);
	err = spool_open(&store->bulk, store->section, CELL_BULK) ?: err;
	if (err || !store->cell)
		return error_errno(error, -ENOMEM, "cannot stage changes");

	err = is_inherited ? 0 : version_read_mark(store);
	if (err == -ENODATA) {
		renumber(store->cell);
		err = 0;
	}
	err = err ?: open_root(store, store->upper->root, &store->root, &store->root_obj);
	err = err ?: open_root(store, area, &store->area, &store->area_obj);
	err = err ?: read_allowance(store);
	if (err)
		return error_errno(error, err, "cannot read the upper layer");
	return is_inherited ? recover_view(store, error) : start(store, error);
}

static struct worker worker_of(struct staged *store, void (*run)(struct staged *store))
{
	return (struct worker){ run, store, .wake = PTHREAD_COND_INITIALIZER };
}

int staged_open(const struct staged_setup *setup, struct staged **out, struct error *error)
{
	struct staged *store = malloc(sizeof(*store));
	int err;

	if (!store)
		return error_errno(error, -ENOMEM, "cannot stage changes");
	*store = (struct staged){
		.upper = setup->upper,
		.section = setup->section,
		.room = setup->room,
		.cuts_damage = setup->cuts_damage,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.changed = PTHREAD_COND_INITIALIZER,
		.ctimes_lock = PTHREAD_RWLOCK_INITIALIZER,
		.is_closing = true, /* so that no worker starts yet */
		.shipper = worker_of(store, ship_run),
		.log_state = setup->upper->has_log ? LOG_UNSURE : LOG_OFF,
		.unshipped_since = monotonic_ns(),
		.applier = worker_of(store, applier_run),
		.asker = worker_of(store, allowance_run),
	};
	allowance_init(&store->allowance);
	TAILQ_INIT(&store->idle);
	TAILQ_INIT(&store->batches);
	store->room->stores++;
	err = open_store(store, setup->area, error);
	if (err) {
		staged_free(store);
		return err;
	}
	guard(&store->lock);
	store->is_closing = false;
	pace_count(store);
	worker_start(&store->shipper);
	worker_start(&store->applier);
	*out = store;
	return 0;
}

struct store_obj *staged_root(struct staged *store)
{
	return store_get(store->root_obj);
}

struct store_obj *staged_area(struct staged *store)
{
	return store_get(store->area_obj);
}

static uint64_t age_ms(uint64_t since)
{
	return (monotonic_ns() - since) / NS_PER_MS;
}

struct staged_backlog staged_backlog(struct staged *store)
{
	struct staged_backlog backlog = { .progress = store->progress };

	guard(&store->lock);
	backlog.bytes = store->counted;
	backlog.slows_changes = pace_is_slowed(store);
	backlog.unshipped_bytes = ship_unshipped(store);
	if (!TAILQ_EMPTY(&store->batches))
		backlog.age_ms = age_ms(TAILQ_FIRST(&store->batches)->began_at);
	if (backlog.unshipped_bytes)
		backlog.unshipped_age_ms = age_ms(store->unshipped_since);
	backlog.obstacle = store->shipper.err ? store->shipper.obstacle : store->applier.obstacle;
	return backlog;
}

/* Returns whether that has left no log. */
static bool finish(struct staged *store, int *err)
{
	struct log_record last = { 0 };
	struct error error;

	guard(&store->lock);
	stop_workers(store);
	if (store->cell->start == store->cell->end)
		return !ship_end_log(store, &error);
	append_seal(store);
	*err = ship_until(store, store->cell->end, &error);
	/* It says that the others were durable, so that damage to them cannot pass for the end. */
	if (!*err && !append_prelude(store, &last))
		ship_until(store, store->cell->end, &error);
	return false;
}

int staged_close(struct staged *store)
{
	int err = 0;

	if (!store)
		return 0;
	if (finish(store, &err)) {
		/* A successor would take its records for a log that is still there. */
		cell_hide(store->cell);
		if (store->cuts_damage)
			err = logfile_rescue(&store->log, store->area->stored);
		if (!err)
			logfile_remove(&store->log, store->area->stored);
	}
	staged_free(store);
	return err;
}
