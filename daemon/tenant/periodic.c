// SPDX-License-Identifier: Apache-2.0
#include "tenant/periodic.h"

#include "base/deadline.h"
#include "tenant/tenant.h"

/* False once the task is to stop. */
static bool await_turn(struct periodic *periodic, unsigned int milliseconds)
{
	struct timespec deadline = deadline_after(milliseconds);
	int late = 0;

	guard(&periodic->tenant->lock);
	while (periodic->running && !periodic->is_due && !late)
		late = pthread_cond_clockwait(&periodic->woken, &periodic->tenant->lock,
					      CLOCK_MONOTONIC, &deadline);
	periodic->is_due = false;
	return periodic->running;
}

static void *run(void *argument)
{
	struct periodic *periodic = argument;

	pthread_setname_np(pthread_self(), "tenantfs-timer");
	while (await_turn(periodic, periodic->work(periodic->tenant)))
		;
	return NULL;
}

int periodic_start(struct periodic *periodic, struct tenant *tenant, periodic_work_t *work)
{
	int err;

	guard(&tenant->lock);
	*periodic = (struct periodic){ tenant, work, .woken = PTHREAD_COND_INITIALIZER };
	err = pthread_create(&periodic->thread, NULL, run, periodic);
	periodic->running = !err;
	return -err;
}

void periodic_wake(struct periodic *periodic)
{
	guard(&periodic->tenant->lock);
	periodic->is_due = true;
	pthread_cond_signal(&periodic->woken);
}

void periodic_stop(struct periodic *periodic)
{
	if (!periodic->running)
		return;
	pthread_mutex_lock(&periodic->tenant->lock);
	periodic->running = false;
	pthread_cond_signal(&periodic->woken);
	pthread_mutex_unlock(&periodic->tenant->lock);
	pthread_join(periodic->thread, NULL);
}
