/* SPDX-License-Identifier: Apache-2.0 */
/* Threads that run jobs for one other, so that a store's round trips overlap. */
#ifndef IMAGES_CREW_H
#define IMAGES_CREW_H

#include "base/error.h"

struct crew;

struct crew_job {
	int (*run)(void *context, const void *subject, const char *data, struct error *error);
	const void *subject;
	char *data; /* the crew frees it */
};

int crew_new(unsigned int threads, void *context, struct crew **out);
/* It drops the jobs that have not started, and accepts NULL. */
void crew_free(struct crew *crew);
/* These two give the first failure of any job. The first waits while many are queued. */
int crew_add(struct crew *crew, struct crew_job job, struct error *error);
int crew_wait(struct crew *crew, struct error *error);

#endif
