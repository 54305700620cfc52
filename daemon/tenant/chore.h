/* SPDX-License-Identifier: Apache-2.0 */
/* Work that a tenant does again and again. Each chore has a thread, since it may stall. */
#ifndef TENANT_CHORE_H
#define TENANT_CHORE_H

#include <pthread.h>
#include <stdbool.h>

struct tenant;

/* Returns the milliseconds until its next turn. */
typedef unsigned int chore_work_t(struct tenant *tenant);

struct chore {
	struct tenant *tenant;
	chore_work_t *work;
	pthread_t thread;
	pthread_cond_t woken;
	bool running, is_due; /* tenant.lock */
};

int chore_start(struct chore *chore, struct tenant *tenant, chore_work_t *work);
/* Have it take its next turn at once. */
void chore_wake(struct chore *chore);
/* The tenant has no mounts. The chore need not have started. */
void chore_stop(struct chore *chore);

#endif
