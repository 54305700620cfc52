// SPDX-License-Identifier: Apache-2.0
#include "base/deadline.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

struct call {
	void (*work)(void *argument);
	void (*abandon)(void *argument);
	void *argument;
	enum {
		RUNNING,
		FINISHED,
		ABANDONED
	} state; /* lock */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t finished = PTHREAD_COND_INITIALIZER;

struct timespec deadline_after(unsigned int milliseconds)
{
	uint64_t ns = monotonic_ns() + milliseconds * 1000000ULL;

	return (struct timespec){ (time_t)(ns / NS_PER_SECOND), (long)(ns % NS_PER_SECOND) };
}

bool deadline_passed(struct timespec deadline)
{
	return monotonic_ns() >= deadline.tv_sec * NS_PER_SECOND + deadline.tv_nsec;
}

static void *run(void *argument)
{
	struct call *call = argument;
	bool abandoned;

	call->work(call->argument);

	pthread_mutex_lock(&lock);
	abandoned = call->state == ABANDONED;
	call->state = FINISHED;
	pthread_cond_broadcast(&finished);
	pthread_mutex_unlock(&lock);

	if (abandoned) {
		if (call->abandon)
			call->abandon(call->argument);
		free(call);
	}
	return NULL;
}

int deadline_run(struct timespec deadline, void (*work)(void *argument),
		 void (*abandon)(void *argument), void *argument)
{
	struct call *call = malloc(sizeof(*call));
	pthread_t thread;
	bool late;
	int err = ENOMEM;

	if (call) {
		*call = (struct call){ work, abandon, argument, RUNNING };
		err = pthread_create(&thread, NULL, run, call);
	}
	if (err) {
		free(call);
		if (abandon)
			abandon(argument);
		return -err;
	}

	pthread_mutex_lock(&lock);
	while (call->state == RUNNING && !err)
		err = pthread_cond_clockwait(&finished, &lock, CLOCK_MONOTONIC, &deadline);
	late = call->state == RUNNING;
	if (late)
		call->state = ABANDONED;
	pthread_mutex_unlock(&lock);

	if (late) {
		pthread_detach(thread);
		return -ETIMEDOUT;
	}
	pthread_join(thread, NULL);
	free(call);
	return 0;
}
