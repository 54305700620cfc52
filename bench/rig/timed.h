/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Workloads that set up once and then run for fixed durations, as rig/timed.py asks.
 *
 * The program prints "ready". For each line of its input, a number of milliseconds, it runs that
 * long and prints the nanoseconds, operations and bytes. "start" runs until the next line instead.
 * It exits at the end of the input.
 */
#ifndef RIG_TIMED_H
#define RIG_TIMED_H

#include <stddef.h>
#include <stdint.h>

struct timed_thread {
	unsigned int number;
	uint64_t seed, operations, bytes;
	void *state;
};

typedef void timed_step(struct timed_thread *thread);

/* Each thread calls prepare once, and then step until the time is up. Both exit on an error. */
void timed_serve(unsigned int threads, timed_step *prepare, timed_step *step);
/* The thread's next number below the bound. Every run has the same sequence. */
size_t timed_random(struct timed_thread *thread, size_t bound);
/* An argument that must be a positive number. */
unsigned int timed_count(const char *text);

#endif
