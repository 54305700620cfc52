// SPDX-License-Identifier: Apache-2.0
#include "thread_pool.h"

#include <errno.h>

#include "base/cleanup.h"

#define QUEUE_SIZE 64

struct thread_pool {
	void *context;
	pthread_mutex_t lock;
	pthread_cond_t has_work, has_room;
	struct thread_pool_job queue[QUEUE_SIZE]; /* lock */
	size_t added, started, finished; /* lock */
	int err; /* lock; no job starts once it is set */
	struct error error; /* lock */
	unsigned int count;
	pthread_t threads[];
};

static bool take_job(struct thread_pool *pool, struct thread_pool_job *job)
{
	guard(&pool->lock);
	while (!pool->err && pool->started == pool->added)
		pthread_cond_wait(&pool->has_work, &pool->lock);
	if (pool->err)
		return false;
	*job = pool->queue[pool->started++ % QUEUE_SIZE];
	return true;
}

static void finish_job(struct thread_pool *pool, int err, const struct error *error)
{
	guard(&pool->lock);
	pool->finished++;
	if (err && !pool->err) {
		pool->err = err;
		pool->error = *error;
		pthread_cond_broadcast(&pool->has_work);
	}
	pthread_cond_signal(&pool->has_room);
}

static void *work(void *argument)
{
	struct thread_pool *pool = argument;
	struct thread_pool_job job;
	struct error error;

	while (take_job(pool, &job)) {
		int err = job.run(pool->context, job.subject, job.data, &error);

		free(job.data);
		finish_job(pool, err, &error);
	}
	return NULL;
}

int thread_pool_new(unsigned int threads, void *context, struct thread_pool **out)
{
	struct thread_pool *pool = *out =
		calloc(1, sizeof(*pool) + threads * sizeof(*pool->threads));
	int err = 0;

	if (!pool)
		return -ENOMEM;
	*pool = (struct thread_pool){ context, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
				      .has_room = PTHREAD_COND_INITIALIZER };
	while (pool->count < threads &&
	       !(err = pthread_create(&pool->threads[pool->count], NULL, work, pool)))
		pool->count++;
	return pool->count ? 0 : -err;
}

void thread_pool_free(struct thread_pool *pool)
{
	if (!pool)
		return;
	finish_job(pool, -ECANCELED, &(struct error){ "" });
	while (pool->count)
		pthread_join(pool->threads[--pool->count], NULL);
	while (pool->started < pool->added)
		free(pool->queue[pool->started++ % QUEUE_SIZE].data);
	free(pool);
}

/* Under pool.lock. */
static int await_fewer(struct thread_pool *pool, size_t unfinished, struct error *error)
{
	while (!pool->err && pool->added - pool->finished >= unfinished)
		pthread_cond_wait(&pool->has_room, &pool->lock);
	if (pool->err)
		*error = pool->error;
	return pool->err;
}

int thread_pool_add(struct thread_pool *pool, struct thread_pool_job job, struct error *error)
{
	guard(&pool->lock);
	if (await_fewer(pool, QUEUE_SIZE, error)) {
		free(job.data);
		return pool->err;
	}
	pool->queue[pool->added++ % QUEUE_SIZE] = job;
	pthread_cond_signal(&pool->has_work);
	return 0;
}

int thread_pool_wait(struct thread_pool *pool, struct error *error)
{
	guard(&pool->lock);
	return await_fewer(pool, 1, error);
}
