// SPDX-License-Identifier: Apache-2.0
#include "control/saver.h"

#include "base/deadline.h"
#include "control/mount.h"

/* As often as ext4 commits and libcephfs writes back. */
#define PERIOD_MS 5000

/* False once the saver is to stop. */
static bool await_turn(struct tenant *tenant)
{
	struct timespec deadline = deadline_after(PERIOD_MS);
	int late = 0;

	guard(&tenant->lock);
	while (tenant->saver.running && !late)
		late = pthread_cond_clockwait(&tenant->saver.woken, &tenant->lock, CLOCK_MONOTONIC,
					      &deadline);
	return tenant->saver.running;
}

static void *run(void *argument)
{
	struct tenant *tenant = argument;

	while (await_turn(tenant))
		for (struct mount *mount = NULL; (mount = mount_next_served(tenant, mount));)
			union_save(mount->fs);
	return NULL;
}

int saver_start(struct tenant *tenant)
{
	int err;

	guard(&tenant->lock);
	pthread_cond_init(&tenant->saver.woken, NULL);
	err = pthread_create(&tenant->saver.thread, NULL, run, tenant);
	tenant->saver.running = !err;
	return -err;
}

void saver_stop(struct tenant *tenant)
{
	if (!tenant->saver.running)
		return;
	pthread_mutex_lock(&tenant->lock);
	tenant->saver.running = false;
	pthread_cond_signal(&tenant->saver.woken);
	pthread_mutex_unlock(&tenant->lock);
	pthread_join(tenant->saver.thread, NULL);
}
