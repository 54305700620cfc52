// SPDX-License-Identifier: Apache-2.0
#include "staged/applier.h"

#include <sys/param.h>

#include "base/deadline.h"
#include "staged/allowance.h"
#include "staged/append.h"
#include "staged/apply.h"
#include "staged/ctimes.h"
#include "staged/discard.h"
#include "staged/pace.h"
#include "staged/ship.h"
#include "staged/version.h"

/* Waiting lets later changes cancel earlier ones, and leaves the CPUs to a burst of them. */
#define BATCH_AGE_NS (5 * NS_PER_SECOND)
/* So that a file which was made just before the seal can still die. */
#define SEAL_AGE_NS NS_PER_SECOND
#define RETRY_NS NS_PER_SECOND
#define DRAIN_RETRY_NS (100 * NS_PER_MS)
/* A sync also reports what other files of the client have lost, so one failure proves little. */
#define DRAIN_ATTEMPTS 3
#define DRAIN_POLL_NS (5 * NS_PER_MS)

static bool is_draining(const struct staged *store)
{
	return store->drains_done < store->drains_asked;
}

static uint64_t due_time(const struct staged *store, const struct batch *batch)
{
	if (batch->start < store->urgent_end || pace_is_pressed(store))
		return 0;
	return MAX(batch->began_at + BATCH_AGE_NS, batch->end ? batch->sealed_at + SEAL_AGE_NS : 0);
}

/* No lock. The head must move before the next batch begins, or a crash would repeat this one. */
static int apply_and_drop(struct staged *store, struct batch *batch, struct error *error)
{
	int err = apply_batch(store, batch, error);

	if (err)
		return err;
	ctimes_keep(store, batch);
	err = PAST_QUOTAS(store, version_write_head(store, batch->end));
	if (err)
		return error_errno(error, err, "cannot write the head of the log in CephFS");
	store->cell->start = batch->end;
	logfile_drop(&store->log, batch->start, batch->end);
	return 0;
}

static int advance(struct staged *store, struct batch *batch, struct error *error)
{
	int err;

	if (!batch->end) {
		err = append_seal(store);
		return err ? error_errno(error, err, "cannot end a batch of changes") : 0;
	}
	/* The tree must not get ahead of the log. And the more has been shipped, the more is skipped. */
	err = ship_until(store, store->cell->end, error);
	if (err && (store->cell->shipped < batch->end || store->log_state != LOG_ON))
		return err;
	pthread_mutex_unlock(&store->lock);
	err = apply_and_drop(store, batch, error);
	pthread_mutex_lock(&store->lock);
	if (err)
		return err;
	allowance_note_applied(&store->allowance, &batch->turnover);
	batch_retire(store);
	spool_drop(&store->records, TAILQ_EMPTY(&store->batches) ? UINT64_MAX : store->cell->start);
	view_trim(store);
	pace_count(store);
	store->progress++;
	return 0;
}

static int finish_drains(struct staged *store, struct error *error)
{
	uint64_t asked = store->drains_asked;
	int err = ship_end_log(store, error);

	if (!err)
		store->drains_done = asked;
	return err;
}

void applier_run(struct staged *store)
{
	uint64_t failed_at = 0;

	while (!store->is_closing && (!TAILQ_EMPTY(&store->batches) || is_draining(store))) {
		struct batch *batch = TAILQ_FIRST(&store->batches);
		bool is_drained = is_draining(store) && store->cell->start >= store->drain_end;
		uint64_t due = is_drained ? 0 : due_time(store, batch);
		struct error error;
		int err;

		if (failed_at)
			due = MAX(due, failed_at + (store->drainers ? DRAIN_RETRY_NS : RETRY_NS));
		if (monotonic_ns() < due) {
			staged_wait(store, &store->applier.wake, due);
			continue;
		}
		err = is_drained ? finish_drains(store, &error) : advance(store, batch, &error);
		if (store->is_closing)
			return;
		failed_at = err ? monotonic_ns() : 0;
		store->failures += !!err;
		worker_report(&store->applier, err, &error);
		if (staged_lacks_space(store))
			discard_deleted(store);
	}
}

/* Under staged.lock, which it drops meanwhile. */
static bool ask(struct staged *store, bool (*gives_way)(void *context), void *context)
{
	bool answer;

	pthread_mutex_unlock(&store->lock);
	answer = gives_way && gives_way(context);
	pthread_mutex_lock(&store->lock);
	return answer;
}

int staged_drain(struct staged *store, bool (*gives_way)(void *context), void *context,
		 struct error *error)
{
	uint64_t ticket, failures;
	int err;

	guard(&store->lock);
	err = append_seal(store);
	if (err)
		return error_errno(error, err, "cannot end a batch of changes");
	ticket = ++store->drains_asked;
	failures = store->failures;
	store->drain_end = store->urgent_end = store->cell->end;
	store->drainers++;
	worker_wake(&store->applier);
	while (!err && store->drains_done < ticket) {
		if (!store->applier.is_running || store->failures >= failures + DRAIN_ATTEMPTS) {
			*error = store->applier.obstacle;
			err = store->applier.err;
		}
		if (!err && ask(store, gives_way, context))
			err = error_set(error, -EINTR, "some changes are still only in the log");
		if (!err && store->drains_done < ticket)
			staged_wait(store, &store->changed, monotonic_ns() + DRAIN_POLL_NS);
	}
	store->drainers--;
	return err;
}
