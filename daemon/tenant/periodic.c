// SPDX-License-Identifier: Apache-2.0
#include "tenant/periodic.h"

#include "base/cleanup.h"
#include "base/deadline.h"

/* False once the task is to stop. */
static bool await_turn(struct periodic *periodic, unsigned int milliseconds)
{
	struct timespec deadline = deadline_after(milliseconds);
	int late = 0;

	guard(&periodic->lock);
	while (periodic->running && !periodic->is_due && !late)
		late = pthread_cond_clockwait(&periodic->woken, &periodic->lock, CLOCK_MONOTONIC,
					      &deadline);
	periodic->is_due = false;
	return periodic->running;
}

static void *run(void *argument)
{
	struct periodic *periodic = argument;

	pthread_setname_np(pthread_self(), "tenantfs-timer");
	while (await_turn(periodic, periodic->work(periodic->context)))
		;
	return NULL;
}

int periodic_start(struct periodic *periodic, periodic_work_t *work, void *context)
{
	int err;

	*periodic = (struct periodic){ work, context, .lock = PTHREAD_MUTEX_INITIALIZER,
				       .woken = PTHREAD_COND_INITIALIZER };
	guard(&periodic->lock);
	err = pthread_create(&periodic->thread, NULL, run, periodic);
	periodic->running = !err;
	return -err;
}

void periodic_wake(struct periodic *periodic)
{
	guard(&periodic->lock);
	periodic->is_due = true;
	pthread_cond_signal(&periodic->woken);
}

void periodic_stop(struct periodic *periodic)
{
	if (!periodic->running)
		return;
	pthread_mutex_lock(&periodic->lock);
	periodic->running = false;
	pthread_cond_signal(&periodic->woken);
	pthread_mutex_unlock(&periodic->lock);
	pthread_join(periodic->thread, NULL);
}
