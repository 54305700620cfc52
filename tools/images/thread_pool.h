/* SPDX-License-Identifier: Apache-2.0 */
/* Threads that run jobs for one other, so that a store's round trips overlap. */
#ifndef IMAGES_THREAD_POOL_H
#define IMAGES_THREAD_POOL_H

#include "base/error.h"

struct thread_pool;

struct thread_pool_job {
	int (*run)(void *context, const void *subject, const char *data, struct error *error);
	const void *subject;
	char *data; /* the pool frees it */
};

int thread_pool_new(unsigned int threads, void *context, struct thread_pool **out);
/* It drops the jobs that have not started, and accepts NULL. */
void thread_pool_free(struct thread_pool *pool);
/* These two give the first failure of any job. The first waits while many are queued. */
int thread_pool_add(struct thread_pool *pool, struct thread_pool_job job, struct error *error);
int thread_pool_wait(struct thread_pool *pool, struct error *error);

#endif
