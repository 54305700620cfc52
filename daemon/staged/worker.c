// SPDX-License-Identifier: Apache-2.0
/* The threads that ship and apply a store's records. */
#include <sched.h>
#include <string.h>

#include "base/deadline.h"
#include "base/log.h"
#include "staged/discard.h"

static void *work(void *argument)
{
	struct worker *worker = argument;
	struct staged *store = worker->store;
	cpu_set_t cpus;

	/* Its creator may be bound to one CPU. */
	if (!sched_getaffinity(getpid(), sizeof(cpus), &cpus))
		sched_setaffinity(0, sizeof(cpus), &cpus);
	throttle_enter(&store->flow);
	guard(&store->lock);
	worker->run(store);
	worker->is_running = false;
	pthread_cond_broadcast(&store->changed);
	return NULL;
}

void worker_start(struct worker *worker)
{
	struct error error;
	pthread_t thread;
	int err;

	if (worker->is_running || worker->store->is_closing)
		return;
	err = -pthread_create(&thread, NULL, work, worker);
	if (err) {
		worker_report(worker, error_errno(&error, err, "cannot start a thread"), &error);
		return;
	}
	pthread_detach(thread);
	worker->is_running = true;
}

void worker_wake(struct worker *worker)
{
	pthread_cond_signal(&worker->wake);
	worker_start(worker);
}

/* A pool's own quota gives EDQUOT. */
static bool lacks_space(const struct worker *worker)
{
	return worker->err == -ENOSPC || worker->err == -EDQUOT;
}

bool staged_lacks_space(const struct staged *store)
{
	return lacks_space(&store->shipper) || lacks_space(&store->applier);
}

void worker_report(struct worker *worker, int err, const struct error *error)
{
	if (err && err != worker->err)
		log_error("an upper layer's backlog is held up: %s", error->text);
	worker->err = err;
	if (err)
		worker->obstacle = *error;
	else
		*worker->obstacle.text = 0;
	discard_note_space(worker->store);
	pthread_cond_broadcast(&worker->store->changed);
}

void staged_wait(struct staged *store, pthread_cond_t *cond, uint64_t until)
{
	const struct timespec time = { (time_t)(until / NS_PER_SECOND),
				       (long)(until % NS_PER_SECOND) };

	pthread_cond_clockwait(cond, &store->lock, CLOCK_MONOTONIC, &time);
}
