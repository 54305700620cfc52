// SPDX-License-Identifier: Apache-2.0
#include "crew.h"

#include <errno.h>
#include <stdbool.h>

#include "base/cleanup.h"

#define QUEUE_SIZE 64

struct crew {
	void *context;
	pthread_mutex_t lock;
	pthread_cond_t has_work, has_room;
	struct crew_job queue[QUEUE_SIZE]; /* lock */
	size_t added, started, finished; /* lock */
	int err; /* lock; no job starts once it is set */
	struct error error; /* lock */
	unsigned int count;
	pthread_t threads[];
};

static bool take_job(struct crew *crew, struct crew_job *job)
{
	guard(&crew->lock);
	while (!crew->err && crew->started == crew->added)
		pthread_cond_wait(&crew->has_work, &crew->lock);
	if (crew->err)
		return false;
	*job = crew->queue[crew->started++ % QUEUE_SIZE];
	return true;
}

static void finish_job(struct crew *crew, int err, const struct error *error)
{
	guard(&crew->lock);
	crew->finished++;
	if (err && !crew->err) {
		crew->err = err;
		crew->error = *error;
		pthread_cond_broadcast(&crew->has_work);
	}
	pthread_cond_signal(&crew->has_room);
}

static void *work(void *argument)
{
	struct crew *crew = argument;
	struct crew_job job;
	struct error error;

	while (take_job(crew, &job)) {
		int err = job.run(crew->context, job.subject, job.data, &error);

		free(job.data);
		finish_job(crew, err, &error);
	}
	return NULL;
}

int crew_new(unsigned int threads, void *context, struct crew **out)
{
	struct crew *crew = *out = calloc(1, sizeof(*crew) + threads * sizeof(*crew->threads));
	int err = 0;

	if (!crew)
		return -ENOMEM;
	*crew = (struct crew){ context, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
			       .has_room = PTHREAD_COND_INITIALIZER };
	while (crew->count < threads &&
	       !(err = pthread_create(&crew->threads[crew->count], NULL, work, crew)))
		crew->count++;
	return crew->count ? 0 : -err;
}

void crew_free(struct crew *crew)
{
	if (!crew)
		return;
	finish_job(crew, -ECANCELED, &(struct error){ "" });
	while (crew->count)
		pthread_join(crew->threads[--crew->count], NULL);
	while (crew->started < crew->added)
		free(crew->queue[crew->started++ % QUEUE_SIZE].data);
	free(crew);
}

/* Under crew.lock. */
static int await_fewer(struct crew *crew, size_t unfinished, struct error *error)
{
	while (!crew->err && crew->added - crew->finished >= unfinished)
		pthread_cond_wait(&crew->has_room, &crew->lock);
	if (crew->err)
		*error = crew->error;
	return crew->err;
}

int crew_add(struct crew *crew, struct crew_job job, struct error *error)
{
	guard(&crew->lock);
	if (await_fewer(crew, QUEUE_SIZE, error)) {
		free(job.data);
		return crew->err;
	}
	crew->queue[crew->added++ % QUEUE_SIZE] = job;
	pthread_cond_signal(&crew->has_work);
	return 0;
}

int crew_wait(struct crew *crew, struct error *error)
{
	guard(&crew->lock);
	return await_fewer(crew, 1, error);
}
