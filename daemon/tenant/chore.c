// SPDX-License-Identifier: Apache-2.0
#include "tenant/chore.h"

#include "base/deadline.h"
#include "tenant/tenant.h"

/* False once the chore is to stop. */
static bool await_turn(struct chore *chore, unsigned int milliseconds)
{
	struct timespec deadline = deadline_after(milliseconds);
	int late = 0;

	guard(&chore->tenant->lock);
	while (chore->running && !chore->is_due && !late)
		late = pthread_cond_clockwait(&chore->woken, &chore->tenant->lock, CLOCK_MONOTONIC,
					      &deadline);
	chore->is_due = false;
	return chore->running;
}

static void *run(void *argument)
{
	struct chore *chore = argument;

	pthread_setname_np(pthread_self(), "tenantfs-chore");
	while (await_turn(chore, chore->work(chore->tenant)))
		;
	return NULL;
}

int chore_start(struct chore *chore, struct tenant *tenant, chore_work_t *work)
{
	int err;

	guard(&tenant->lock);
	*chore = (struct chore){ tenant, work, .woken = PTHREAD_COND_INITIALIZER };
	err = pthread_create(&chore->thread, NULL, run, chore);
	chore->running = !err;
	return -err;
}

void chore_wake(struct chore *chore)
{
	guard(&chore->tenant->lock);
	chore->is_due = true;
	pthread_cond_signal(&chore->woken);
}

void chore_stop(struct chore *chore)
{
	if (!chore->running)
		return;
	pthread_mutex_lock(&chore->tenant->lock);
	chore->running = false;
	pthread_cond_signal(&chore->woken);
	pthread_mutex_unlock(&chore->tenant->lock);
	pthread_join(chore->thread, NULL);
}
