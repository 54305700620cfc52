// SPDX-License-Identifier: Apache-2.0
/*
 * Memory comes back a batch at a time, so writers that ran into the limit would stop for seconds.
 * They slow down instead: in the last quarter of its share, a store may use only a fixed fraction of
 * the room that is left in each second. So it settles at the applier's speed, short of the limit.
 */
#include "staged/pace.h"

#include <sys/param.h>

#include "base/deadline.h"
#include "staged/ship.h"

/* What is left would last this long at the speed that is allowed. */
#define HORIZON_NS (2.0 * NS_PER_SECOND)
#define MAX_DELAY_NS (500 * NS_PER_MS)
/* Shorter delays add up until they are worth a sleep. */
#define MIN_SLEEP_NS NS_PER_MS
#define RECORD_BYTES 512

#define MAX_UNSHIPPED (64ULL << 20)
/* A write to the log that takes this long means that the cluster is down. */
#define OUTAGE_NS (3 * NS_PER_SECOND)

void pace_count(struct staged *store)
{
	uint64_t used = store->cell->end - store->cell->start + store->bulk_end -
			store->bulk_shipped + store->delta_count * DELTA_BYTES;

	store->room->used += used - store->counted;
	store->counted = used;
}

/* What the others leave, but at least an equal part. */
uint64_t pace_share(const struct staged *store)
{
	const struct staged_room *room = store->room;
	uint64_t limit = room->limit, others = room->used - store->counted;
	unsigned int stores = room->busy_stores + TAILQ_EMPTY(&store->batches);

	return MAX(limit - MIN(others, limit), limit / stores);
}

bool pace_is_pressed(const struct staged *store)
{
	return store->counted > pace_share(store) / 2;
}

/* For as long as the store is in the last quarter of its share. */
static void sleep_until(struct staged *store, uint64_t until)
{
	while (monotonic_ns() < until && store->counted > pace_share(store) / 4 * 3)
		staged_wait(store, &store->changed, until);
}

static void slow_down(struct staged *store, uint64_t cost, uint64_t share)
{
	double left = (double)(share - store->counted), quarter = (double)share / 4;
	double delay = HORIZON_NS * (double)cost / left * MAX(1 - left / quarter, 0);
	uint64_t now = monotonic_ns();

	store->paced_until =
		MIN(MAX(store->paced_until, now) + (uint64_t)delay, now + MAX_DELAY_NS);
	if (store->paced_until > now + MIN_SLEEP_NS)
		sleep_until(store, store->paced_until);
}

int pace_change(struct staged *store, size_t size)
{
	uint64_t cost = size + RECORD_BYTES;

	while (!store->broken) {
		uint64_t share = pace_share(store), progress = store->progress;

		if (!store->counted || store->counted + cost <= share / 4 * 3)
			return 0;
		if (store->counted + cost < share) {
			slow_down(store, cost, share);
			return 0;
		}
		/* No room will come until somebody removes the cause. */
		if (store->shipper.err || store->applier.err)
			return -ENOSPC;
		store->urgent_end = store->cell->end;
		worker_wake(&store->applier);
		staged_wait(store, &store->changed, monotonic_ns() + MAX_DELAY_NS);
		/* Another mount may have taken much of its share at once. That is no reason to stop. */
		if (store->progress != progress && store->counted + cost < store->room->limit &&
		    store->counted + cost >= pace_share(store)) {
			sleep_until(store, monotonic_ns() + MAX_DELAY_NS / 2);
			return 0;
		}
	}
	return store->broken;
}

void pace_large_write(struct staged *store)
{
	uint64_t now = monotonic_ns(), until = now + MAX_DELAY_NS;

	for (; now < until && ship_unshipped(store) > MAX_UNSHIPPED; now = monotonic_ns()) {
		if (store->shipper.err ||
		    (store->is_shipping && now > store->shipping_since + OUTAGE_NS))
			return;
		staged_wait(store, &store->changed, until);
	}
}
