/* SPDX-License-Identifier: Apache-2.0 */
/* Time limits, also on calls that cannot be interrupted. */
#ifndef BASE_DEADLINE_H
#define BASE_DEADLINE_H

#include <stdint.h>
#include <time.h>

#define NS_PER_SECOND 1000000000ULL

static inline uint64_t timespec_to_ns(struct timespec time)
{
	return time.tv_sec * NS_PER_SECOND + time.tv_nsec;
}

static inline struct timespec timespec_of_ns(uint64_t ns)
{
	return (struct timespec){ (time_t)(ns / NS_PER_SECOND), (long)(ns % NS_PER_SECOND) };
}

static inline uint64_t monotonic_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return timespec_to_ns(now);
}

/* On CLOCK_MONOTONIC. */
struct timespec deadline_after(unsigned int milliseconds);
bool deadline_passed(struct timespec deadline);

/*
 * Run @work on a thread of its own and wait for it. Returns 0 if it finished. Otherwise
 * @argument is no longer the caller's: @abandon, unless NULL, gets it if ever @work returns.
 */
int deadline_run(struct timespec deadline, void (*work)(void *argument),
		 void (*abandon)(void *argument), void *argument);

/*
 * What this thread waits for has made progress, so it gets @milliseconds from now. Whoever waits
 * for it in deadline_run() allows a few seconds more.
 */
void deadline_renew(unsigned int milliseconds);
/* @deadline, or this thread's last renewal if that is later. */
struct timespec deadline_renewed(struct timespec deadline);

#endif
