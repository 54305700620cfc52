/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The requests that a connection has in progress.
 *
 * Those that change something are noted in the ledger, so that a successor can tell a request that
 * may have had its effect from one that is new. While a store stalls, a caller that is being killed
 * is answered at once, and its request runs on without it.
 */
#ifndef FUSE_FLIGHT_H
#define FUSE_FLIGHT_H

#include <pthread.h>
#include <stdbool.h>
#include <sys/queue.h>
#include <sys/types.h>

#include "base/table.h"
#include "failover/ledger.h"

struct flight {
	LIST_ENTRY(flight) link; /* flights.lock */
	const void *request;
	uint64_t unique;
	pid_t caller;
	struct change *change; /* NULL if it changes nothing */
	bool is_repeat;
	bool is_changing, was_seen, abandoned; /* flights.lock */
};

struct flights {
	int fd;
	struct ledger_section *section;
	pthread_mutex_t lock;
	pthread_cond_t landed;
	LIST_HEAD(, flight) all; /* lock */
	unsigned int strays; /* lock; changes that run on without their callers */
	struct table inherited; /* lock; by request */
	bool saw_new; /* lock; a request that is not a resent one */
};

int flights_init(struct flights *flights, int fd, struct ledger_section *section);
void flights_destroy(struct flights *flights);
/* Answer the callers that are being killed, if their requests were there at the last call too. */
void flights_release_dying(struct flights *flights);
/* Resent requests come first, so once another has been read all of those have. */
bool flights_saw_new(struct flights *flights);
/* Once the resent requests have ended: a caller that was killed meanwhile has sent none. */
void flights_drop_inherited(struct flights *flights);

/* False if the request has been answered already. Call flight_end() whatever the result. */
bool flight_begin(struct flights *flights, struct flight *flight, const void *request, size_t size);
void flight_end(struct flights *flights, struct flight *flight);

/* These are about the calling thread's request. Whether a predecessor may have made its change. */
bool flight_is_repeat(void);
/* What the first attempt saw before its change, or 0 if it did not get so far. */
uint64_t flight_retry_note(void);
void flight_set_retry_note(uint64_t retry_note);
/* Its arguments as the kernel sent them, for the flags that libfuse does not pass on. */
const void *flight_arguments(void);

#endif
