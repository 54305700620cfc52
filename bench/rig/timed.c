// SPDX-License-Identifier: Apache-2.0
#include "timed.h"

#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define LINE_SIZE 32

struct runner {
	struct timed_thread thread;
	pthread_t id;
	timed_step *step;
};

static atomic_bool running;

static int64_t now(void)
{
	struct timespec time;

	if (clock_gettime(CLOCK_MONOTONIC, &time))
		err(1, "reading the clock");
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void *runner_run(void *argument)
{
	struct runner *runner = argument;

	do
		runner->step(&runner->thread);
	while (running);
	return NULL;
}

static void runners_start(struct runner *runners, unsigned int count, timed_step *step)
{
	for (struct runner *runner = runners; runner < runners + count; runner++) {
		runner->thread.operations = runner->thread.bytes = 0;
		runner->step = step;
		errno = pthread_create(&runner->id, NULL, runner_run, runner);
		if (errno)
			err(1, "starting a thread");
	}
}

/* Each finishes the step that it is in. */
static void runners_stop(struct runner *runners, unsigned int count)
{
	running = false;
	for (unsigned int i = 0; i < count; i++)
		pthread_join(runners[i].id, NULL);
}

static void duration_wait(const char *duration)
{
	char line[LINE_SIZE];

	if (strcmp(duration, "start") != 0)
		poll(NULL, 0, timed_count(duration));
	else if (!fgets(line, sizeof(line), stdin))
		errx(1, "the input ended during a run");
}

void timed_serve(unsigned int threads, timed_step *prepare, timed_step *step)
{
	struct runner *runners = calloc(threads, sizeof(*runners));
	char line[LINE_SIZE];

	if (!runners)
		err(1, "threads");
	for (unsigned int i = 0; i < threads; i++)
		runners[i].thread = (struct timed_thread){ .number = i, .seed = i };
	runners_start(runners, threads, prepare);
	runners_stop(runners, threads);
	puts("ready");

	while (!fflush(stdout) && fgets(line, sizeof(line), stdin)) {
		uint64_t operations = 0, bytes = 0;
		int64_t start = now();

		line[strcspn(line, "\n")] = '\0';
		running = true;
		runners_start(runners, threads, step);
		duration_wait(line);
		runners_stop(runners, threads);
		for (unsigned int i = 0; i < threads; i++) {
			operations += runners[i].thread.operations;
			bytes += runners[i].thread.bytes;
		}
		printf("%" PRId64 " %" PRIu64 " %" PRIu64 "\n", now() - start, operations, bytes);
	}
	if (ferror(stdout))
		err(1, "standard output");
	free(runners);
}

/* SplitMix64. */
size_t timed_random(struct timed_thread *thread, size_t bound)
{
	uint64_t value = thread->seed += 0x9e3779b97f4a7c15;

	value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
	value = (value ^ value >> 27) * 0x94d049bb133111eb;
	return (value ^ value >> 31) % bound;
}

unsigned int timed_count(const char *text)
{
	char *end;
	long count = strtol(text, &end, 10);

	if (*end || count <= 0 || count > INT_MAX)
		errx(2, "'%s' is not a positive number", text);
	return count;
}
