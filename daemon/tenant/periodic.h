/* SPDX-License-Identifier: Apache-2.0 */
/* Work that a tenant does again and again. Each task has a thread, since it may stall. */
#ifndef TENANT_PERIODIC_H
#define TENANT_PERIODIC_H

#include <pthread.h>
#include <stdbool.h>

struct tenant;

/* Returns the milliseconds until its next turn. */
typedef unsigned int periodic_work_t(struct tenant *tenant);

struct periodic {
	struct tenant *tenant;
	periodic_work_t *work;
	pthread_t thread;
	pthread_cond_t woken;
	bool running, is_due; /* tenant.lock */
};

int periodic_start(struct periodic *periodic, struct tenant *tenant, periodic_work_t *work);
/* Have it take its next turn at once. */
void periodic_wake(struct periodic *periodic);
/* The tenant has no mounts. The task need not have started. */
void periodic_stop(struct periodic *periodic);

#endif
