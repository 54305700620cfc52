// SPDX-License-Identifier: Apache-2.0
/*
 * Start-time fair queuing before a token bucket. A waiter's tag is where its flow's last turn ends,
 * or the tag now being served if that is later. So a flow's many threads queue behind each other,
 * and a flow that asks for little goes to the front.
 */
#include "base/throttle.h"

#include <stdatomic.h>
#include <sys/param.h>
#include <sys/queue.h>

#include "base/cleanup.h"
#include "base/deadline.h"

/* How much of an idle time may be made up for. */
#define BURST (NS_PER_SECOND / 10)
/* A large amount takes many turns, so that it holds up nobody for long. */
#define TURNS_PER_SECOND 100

struct waiter {
	TAILQ_ENTRY(waiter) link;
	uint64_t tag;
	pthread_cond_t woken;
};

TAILQ_HEAD(waiters, waiter);

struct throttle {
	_Atomic uint64_t taken;
	_Atomic uint64_t rate; /* changes under lock */
	uint64_t paid_until, serving; /* lock */
	struct waiters waiters; /* lock; by tag */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct throttle throttles[THROTTLE_KINDS] = {
	{ .waiters = TAILQ_HEAD_INITIALIZER(throttles[0].waiters) },
	{ .waiters = TAILQ_HEAD_INITIALIZER(throttles[1].waiters) },
};
static uint64_t lifted_until; /* lock */
static unsigned int sleepers; /* lock */
static uint64_t asleep_since, waited; /* lock */
static struct throttle_flow own_flow; /* lock, like every flow */
struct throttle_flow throttle_exempt;
static thread_local struct throttle_flow *current_flow;

static void wake_first(struct throttle *throttle)
{
	if (!TAILQ_EMPTY(&throttle->waiters))
		pthread_cond_signal(&TAILQ_FIRST(&throttle->waiters)->woken);
}

void throttle_set_rate(enum throttle_kind kind, uint64_t rate)
{
	guard(&lock);
	throttles[kind].rate = rate;
	wake_first(&throttles[kind]);
}

void throttle_lift(unsigned int seconds)
{
	guard(&lock);
	lifted_until = monotonic_ns() + seconds * NS_PER_SECOND;
	for (size_t kind = 0; kind < THROTTLE_KINDS; kind++)
		wake_first(&throttles[kind]);
}

/* Under lock, like the other helpers below. */
static uint64_t rate_of(const struct throttle *throttle)
{
	return monotonic_ns() < lifted_until ? 0 : throttle->rate;
}

static uint64_t one_turn_of(uint64_t amount, uint64_t rate)
{
	return MIN(amount, MAX(rate / TURNS_PER_SECOND, 1));
}

void throttle_enter(struct throttle_flow *flow)
{
	current_flow = flow;
}

static void enqueue(struct throttle *throttle, struct waiter *waiter)
{
	struct waiter *before = TAILQ_LAST(&throttle->waiters, waiters);

	while (before && before->tag > waiter->tag)
		before = TAILQ_PREV(before, waiters, link);
	if (before)
		TAILQ_INSERT_AFTER(&throttle->waiters, before, waiter, link);
	else
		TAILQ_INSERT_HEAD(&throttle->waiters, waiter, link);
}

/* @due is 0 for a waiter that is not first. */
static void sleep_until(struct waiter *waiter, uint64_t due)
{
	const struct timespec time = { (time_t)(due / NS_PER_SECOND), (long)(due % NS_PER_SECOND) };

	if (!sleepers++)
		asleep_since = monotonic_ns();
	if (due)
		pthread_cond_clockwait(&waiter->woken, &lock, CLOCK_MONOTONIC, &time);
	else
		pthread_cond_wait(&waiter->woken, &lock);
	if (!--sleepers)
		waited += monotonic_ns() - asleep_since;
}

/* Returns how much of @amount it has paid for. The rate may change while it waits. */
static uint64_t await_turn(struct throttle *throttle, struct waiter *waiter, uint64_t amount)
{
	for (uint64_t rate; (rate = rate_of(throttle));) {
		uint64_t time = monotonic_ns(), part = one_turn_of(amount, rate);
		uint64_t due = throttle->paid_until + part * NS_PER_SECOND / rate;
		bool is_first = waiter == TAILQ_FIRST(&throttle->waiters);

		if (is_first && due <= time) {
			throttle->paid_until = MAX(due, time - MIN(time, BURST));
			return part;
		}
		sleep_until(waiter, is_first ? due : 0);
	}
	return amount;
}

static uint64_t take_turn(enum throttle_kind kind, uint64_t amount)
{
	struct throttle *throttle = &throttles[kind];
	uint64_t *finish = &(current_flow ?: &own_flow)->finish[kind];
	struct waiter waiter = { .woken = PTHREAD_COND_INITIALIZER };
	uint64_t rate;

	guard(&lock);
	rate = rate_of(throttle);
	if (!rate)
		return amount;
	amount = one_turn_of(amount, rate);
	waiter.tag = MAX(throttle->serving, *finish);
	*finish = waiter.tag + amount * NS_PER_SECOND / rate;
	enqueue(throttle, &waiter);
	amount = await_turn(throttle, &waiter, amount);
	TAILQ_REMOVE(&throttle->waiters, &waiter, link);
	pthread_cond_destroy(&waiter.woken);
	throttle->serving = MAX(throttle->serving, waiter.tag);
	wake_first(throttle);
	return amount;
}

void throttle_take(enum throttle_kind kind, uint64_t amount)
{
	while (amount) {
		bool is_limited = throttles[kind].rate && current_flow != &throttle_exempt;
		uint64_t paid = is_limited ? take_turn(kind, amount) : amount;

		throttles[kind].taken += paid;
		amount -= paid;
	}
}

struct throttle_totals throttle_totals(void)
{
	guard(&lock);
	return (struct throttle_totals){
		{ throttles[THROTTLE_BYTES].taken, throttles[THROTTLE_OPS].taken },
		waited + (sleepers ? monotonic_ns() - asleep_since : 0),
	};
}
