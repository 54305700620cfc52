// SPDX-License-Identifier: Apache-2.0
#include "base/deadline.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

/* For work to notice that its own time is up, and to say why. */
#define GRACE_MS 3000

struct call {
	void (*work)(void *argument);
	void (*abandon)(void *argument);
	void *argument;
	struct timespec deadline; /* lock */
	enum {
		RUNNING,
		FINISHED,
		ABANDONED
	} state; /* lock */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t finished = PTHREAD_COND_INITIALIZER;
static thread_local struct call *own_call;
static thread_local struct timespec renewal;

struct timespec deadline_after(unsigned int milliseconds)
{
	uint64_t ns = monotonic_ns() + milliseconds * 1000000ULL;

	return (struct timespec){ (time_t)(ns / NS_PER_SECOND), (long)(ns % NS_PER_SECOND) };
}

bool deadline_passed(struct timespec deadline)
{
	return monotonic_ns() >= deadline.tv_sec * NS_PER_SECOND + deadline.tv_nsec;
}

static struct timespec later(struct timespec a, struct timespec b)
{
	return a.tv_sec > b.tv_sec || (a.tv_sec == b.tv_sec && a.tv_nsec > b.tv_nsec) ? a : b;
}

void deadline_renew(unsigned int milliseconds)
{
	renewal = deadline_after(milliseconds);
	if (!own_call)
		return;
	pthread_mutex_lock(&lock);
	own_call->deadline = later(own_call->deadline, deadline_after(milliseconds + GRACE_MS));
	pthread_mutex_unlock(&lock);
}

struct timespec deadline_renewed(struct timespec deadline)
{
	return later(deadline, renewal);
}

static void *run(void *argument)
{
	struct call *call = argument;
	bool abandoned;

	own_call = call;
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
		*call = (struct call){ work, abandon, argument, deadline, RUNNING };
		err = pthread_create(&thread, NULL, run, call);
	}
	if (err) {
		free(call);
		if (abandon)
			abandon(argument);
		return -err;
	}

	pthread_mutex_lock(&lock);
	while (call->state == RUNNING && !deadline_passed(call->deadline)) {
		deadline = call->deadline;
		pthread_cond_clockwait(&finished, &lock, CLOCK_MONOTONIC, &deadline);
	}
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
