/* SPDX-License-Identifier: Apache-2.0 */
/* The thread that bounds how long a write to a partial file can stay out of its stored map. */
#ifndef CONTROL_SAVER_H
#define CONTROL_SAVER_H

#include <pthread.h>
#include <stdbool.h>

struct tenant;

struct saver {
	pthread_t thread;
	pthread_cond_t woken;
	bool running; /* tenant.lock */
};

int saver_start(struct tenant *tenant);
/* The tenant has no mounts. The saver need not have started. */
void saver_stop(struct tenant *tenant);

#endif
