/* SPDX-License-Identifier: Apache-2.0 */
/* Work that is done again and again. Each task has a thread, since it may stall. */
#ifndef TENANT_PERIODIC_H
#define TENANT_PERIODIC_H

#include <pthread.h>

/* Returns the milliseconds until its next turn. */
typedef unsigned int periodic_work_t(void *context);

struct periodic {
	periodic_work_t *work;
	void *context;
	pthread_t thread;
	pthread_mutex_t lock;
	pthread_cond_t woken;
	bool running, is_due; /* lock */
};

int periodic_start(struct periodic *periodic, periodic_work_t *work, void *context);
/* Have it take its next turn at once. */
void periodic_wake(struct periodic *periodic);
/* Wait for its turn to end. A zeroed one may be stopped. */
void periodic_stop(struct periodic *periodic);

#endif
