// SPDX-License-Identifier: Apache-2.0
/*
 * Memory comes back a batch at a time, so writers that ran into the limit would stop for seconds.
 * They slow down instead: in the last quarter of its share, a store may use only a fixed fraction of
 * the room that is left in each second. So it settles at the applier's speed, short of the limit.
 */
#include "staged/pace.h"

#include <sys/param.h>

#include "base/deadline.h"
#include "staged/promise.h"
#include "staged/ship.h"

/* What is left would last this long at the speed that is allowed. */
#define HORIZON_NS (2.0 * NS_PER_SECOND)
#define MAX_DELAY_NS (500 * NS_PER_MS)
/* Shorter delays add up until they are worth a sleep. */
#define MIN_SLEEP_NS NS_PER_MS
/* A store always gets this fraction of the limit, so that others which are stuck cannot stop it. */
#define MIN_SHARE_DIVISOR 256

#define MAX_UNSHIPPED (64ULL << 20)
/* A write to the log that takes this long means that the cluster is down. */
#define OUTAGE_NS (3 * NS_PER_SECOND)

/* Most of what the others leave. */
uint64_t pace_share(const struct staged *store)
{
	const struct staged_room *room = store->room;
	uint64_t limit = room->limit, others = room->used - store->counted;

	return MAX((limit - MIN(others, limit)) / 8 * 7, limit / MIN_SHARE_DIVISOR);
}

bool pace_is_pressed(const struct staged *store)
{
	return store->counted > pace_share(store) / 2;
}

uint64_t pace_room(const struct staged *store)
{
	uint64_t unslowed = pace_share(store) / 4 * 3;

	return unslowed - MIN(store->counted, unslowed);
}

bool pace_is_slowed(const struct staged *store)
{
	return !pace_room(store);
}

/* The next change pays for @growth. */
static void add_delay(struct staged *store, uint64_t growth)
{
	double share = (double)pace_share(store), left = MAX(share - (double)store->counted, 1);
	double delay = HORIZON_NS * (double)growth / left * MAX(1 - left / (share / 4), 0);
	uint64_t now = monotonic_ns();

	store->paced_until = MAX(store->paced_until, now) + (uint64_t)MIN(delay, MAX_DELAY_NS);
	store->paced_until = MIN(store->paced_until, now + MAX_DELAY_NS);
}

void pace_count(struct staged *store)
{
	uint64_t used = store->cell->end - store->cell->start + store->bulk_end -
			store->bulk_shipped + store->delta_count * DELTA_BYTES;

	if (used > store->counted && pace_is_slowed(store))
		add_delay(store, used - store->counted);
	store->room->used += used - store->counted;
	store->counted = used;
}

static void sleep_while_slowed(struct staged *store, uint64_t until)
{
	while (monotonic_ns() < until && pace_is_slowed(store))
		staged_wait(store, &store->changed, until);
}

static bool has_room(const struct staged *store, size_t size)
{
	return !store->counted || store->counted + size < pace_share(store);
}

/* True if the change may go ahead although there is no room in the share. */
static bool await_room(struct staged *store, size_t size)
{
	uint64_t progress = store->progress;

	store->urgent_end = store->cell->end;
	worker_wake(&store->applier);
	staged_wait(store, &store->changed, monotonic_ns() + MAX_DELAY_NS);
	/* Another mount may have taken much of its share at once. That is no reason to stop. */
	if (has_room(store, size) || store->progress == progress ||
	    store->room->used + size >= store->room->limit)
		return false;
	sleep_while_slowed(store, monotonic_ns() + MAX_DELAY_NS / 2);
	return true;
}

int pace_change(struct staged *store, size_t size, bool may_free)
{
	/* Its caller has gone on, so waiting would slow nobody. staged_get_room() does that. */
	if (promise_is_made())
		return store->broken;
	while (!store->broken && !has_room(store, size)) {
		/* No room will come until somebody removes the cause, perhaps by deleting. */
		if (store->shipper.err || store->applier.err)
			return may_free && store->counted < 2 * pace_share(store) ? 0 : -ENOSPC;
		if (await_room(store, size))
			return 0;
	}
	if (pace_is_slowed(store) && store->paced_until > monotonic_ns() + MIN_SLEEP_NS)
		sleep_while_slowed(store, store->paced_until);
	return store->broken;
}

/* An fsync ships all that came before it, so that must stay little. */
static void await_shipper(struct staged *store)
{
	uint64_t now = monotonic_ns(), until = now + MAX_DELAY_NS;

	for (; now < until && ship_unshipped(store) > MAX_UNSHIPPED; now = monotonic_ns()) {
		if (store->shipper.err ||
		    (store->is_shipping && now > store->shipping_since + OUTAGE_NS))
			return;
		staged_wait(store, &store->changed, until);
	}
}

int pace_large_write(struct staged *store, size_t size)
{
	await_shipper(store);
	return pace_change(store, size, false);
}

int staged_pace(struct staged *store, bool may_free)
{
	if (!store)
		return 0;
	guard(&store->lock);
	return pace_change(store, DELTA_BYTES, may_free);
}
