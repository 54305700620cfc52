/* SPDX-License-Identifier: Apache-2.0 */
/* Limits on this process's use of Ceph. At a limit, the waiting mounts get equal shares of it. */
#ifndef BASE_THROTTLE_H
#define BASE_THROTTLE_H

#include <stdint.h>

#define THROTTLE_MAX_RATE (1ULL << 39)

enum throttle_kind {
	THROTTLE_BYTES,
	THROTTLE_OPS,
	THROTTLE_KINDS
};

/* One mount's requests, which queue together. It starts zeroed. */
struct throttle_flow {
	uint64_t finish[THROTTLE_KINDS]; /* in nanoseconds of service */
};

/* For work that has a deadline. It is counted, and never waits. */
extern struct throttle_flow throttle_exempt;

struct throttle_totals {
	uint64_t taken[THROTTLE_KINDS];
	uint64_t waited_ns; /* for how long anybody was held back */
};

/* Per second. 0 is no limit. */
void throttle_set_rate(enum throttle_kind kind, uint64_t rate);
/* For that long nobody waits, whatever rates are set. */
void throttle_lift(unsigned int seconds);
/* What the calling thread works for. With NULL, as at first, it is the process's own work. */
void throttle_enter(struct throttle_flow *flow);
/* Count @amount, and wait until the limit allows it. */
void throttle_take(enum throttle_kind kind, uint64_t amount);
struct throttle_totals throttle_totals(void);

#endif
