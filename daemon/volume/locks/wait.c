// SPDX-License-Identifier: Apache-2.0
/*
 * Waiting for locks. A wait in the store would take a thread and could not be interrupted, so one
 * thread of the volume tries again for all who wait.
 */
#include <assert.h>
#include <fcntl.h>
#include <sys/param.h>

#include "base/deadline.h"
#include "volume/file/pages.h"
#include "volume/locks/lock.h"

#define ROUND_MS 10
#define FIRST_PAUSE_MS 5U
#define LONGEST_PAUSE_MS 100U
/* close() does not wait for the daemon, so a flock in the way may have just been closed. */
#define GRACE_MS 30

enum wait_state {
	WAIT_TRYING,
	WAIT_GRANTED, /* it has its lock, and waits only for stale pages to go */
	WAIT_ANSWERED,
};

struct wait {
	TAILQ_ENTRY(wait) link; /* waiters.lock; only the thread removes it */
	enum wait_state state; /* waiters.lock */
	struct tree_file file;
	struct tree_lock lock;
	struct tree_waiter waiter;
	struct timespec next_try;
	struct timespec last_try; /* for a request that does not block */
	unsigned int pause_ms;
};

struct waiters {
	struct volume *volume;
	pthread_mutex_t lock;
	pthread_cond_t changed;
	TAILQ_HEAD(, wait) queue; /* lock */
	bool is_woken, is_running, is_ending; /* lock */
	pthread_t thread;
};

int waiters_new(struct volume *volume, struct waiters **out)
{
	*out = malloc(sizeof(**out));
	if (!*out)
		return -ENOMEM;
	**out = (struct waiters){ .volume = volume,
				  .lock = PTHREAD_MUTEX_INITIALIZER,
				  .changed = PTHREAD_COND_INITIALIZER };
	TAILQ_INIT(&(*out)->queue);
	return 0;
}

void waiters_wake(struct waiters *waiters)
{
	guard(&waiters->lock);
	waiters->is_woken = true;
	pthread_cond_signal(&waiters->changed);
}

static void answer(struct wait *wait, int result)
{
	assert(wait->state != WAIT_ANSWERED);
	wait->state = WAIT_ANSWERED;
	wait->waiter.finish(wait->waiter.context, result > 0 ? -EAGAIN : result);
}

/* Under waiters.lock. */
static void answer_cancelled(struct waiters *waiters)
{
	struct wait *wait;

	TAILQ_FOREACH(wait, &waiters->queue, link) {
		if (waiters->is_ending && wait->state != WAIT_ANSWERED)
			answer(wait, -ENOLCK);
		else if (wait->state == WAIT_TRYING && wait->waiter.is_blocking &&
			 wait->waiter.is_interrupted(wait->waiter.context))
			answer(wait, -EINTR);
	}
}

/* An attempt that is stalling may yet succeed. That lock then lasts until its file is closed. */
void volume_finish_interrupted(struct tree *tree)
{
	struct waiters *waiters = volume_of(tree)->waiters;

	guard(&waiters->lock);
	answer_cancelled(waiters);
}

/* Under waiters.lock, which it lets go of meanwhile. */
static void try_again(struct waiters *waiters, struct wait *wait, bool is_woken)
{
	bool is_last = !wait->waiter.is_blocking && deadline_passed(wait->last_try);
	bool is_due = is_woken || is_last || deadline_passed(wait->next_try);
	bool is_granted = wait->state == WAIT_GRANTED;
	int result;

	if (wait->state == WAIT_ANSWERED || !is_due)
		return;
	pthread_mutex_unlock(&waiters->lock);
	result = is_granted ? 0 : lock_try(waiters->volume, wait->file, &wait->lock);
	if (!result && pages_are_stale(waiters->volume, wait->file.id))
		pages_drop(waiters->volume, wait->file.id);
	pthread_mutex_lock(&waiters->lock);
	if (wait->state != WAIT_ANSWERED && (result <= 0 || is_last))
		answer(wait, result);
	wait->pause_ms = MIN(wait->pause_ms * 2, LONGEST_PAUSE_MS);
	wait->next_try = deadline_after(wait->pause_ms);
}

/* Under waiters.lock, likewise. */
static void run_round(struct waiters *waiters)
{
	bool is_woken = waiters->is_woken;

	waiters->is_woken = false;
	answer_cancelled(waiters);
	for (struct wait *wait = TAILQ_FIRST(&waiters->queue), *next; wait; wait = next) {
		try_again(waiters, wait, is_woken);
		next = TAILQ_NEXT(wait, link);
		if (wait->state != WAIT_ANSWERED)
			continue;
		TAILQ_REMOVE(&waiters->queue, wait, link);
		pthread_mutex_unlock(&waiters->lock);
		lock_free_unused_set(waiters->volume, wait->file, &wait->lock);
		free(wait);
		pthread_mutex_lock(&waiters->lock);
	}
}

static void *work(void *argument)
{
	struct waiters *waiters = argument;

	pthread_setname_np(pthread_self(), "tenantfs-locks");
	guard(&waiters->lock);
	while (!waiters->is_ending || !TAILQ_EMPTY(&waiters->queue)) {
		struct timespec next_round = deadline_after(ROUND_MS);

		if (TAILQ_EMPTY(&waiters->queue))
			pthread_cond_wait(&waiters->changed, &waiters->lock);
		else if (!waiters->is_woken)
			pthread_cond_clockwait(&waiters->changed, &waiters->lock, CLOCK_MONOTONIC,
					       &next_round);
		run_round(waiters);
	}
	return NULL;
}

static bool enqueue(struct waiters *waiters, const struct wait *wait)
{
	autofree struct wait *copy = malloc(sizeof(*copy));

	guard(&waiters->lock);
	if (!copy ||
	    (!waiters->is_running && pthread_create(&waiters->thread, NULL, work, waiters)))
		return false;
	waiters->is_running = true;
	*copy = *wait;
	TAILQ_INSERT_TAIL(&waiters->queue, copy, link);
	copy = NULL;
	waiters->is_woken |= wait->state == WAIT_GRANTED;
	pthread_cond_signal(&waiters->changed);
	return true;
}

void volume_set_lock(struct tree *tree, struct tree_file file, const struct tree_lock *lock,
		     const struct tree_waiter *waiter)
{
	struct wait wait = { .file = file,
			     .lock = *lock,
			     .waiter = *waiter,
			     .last_try = deadline_after(GRACE_MS),
			     .pause_ms = FIRST_PAUSE_MS };
	struct volume *volume = volume_of(tree);
	int result = lock_try(volume, file, lock);
	bool waits = waiter->is_blocking ? result > 0 : result == LOCK_HELD_HERE && lock->is_flock;

	if (!result && lock->type != F_UNLCK && pages_are_stale(volume, file.id))
		wait.state = WAIT_GRANTED;
	if ((waits || wait.state == WAIT_GRANTED) && enqueue(volume->waiters, &wait))
		return;
	if (result)
		lock_free_unused_set(volume, file, lock);
	answer(&wait, waits ? -ENOLCK : result);
}

void volume_finish_waiters(struct tree *tree)
{
	struct waiters *waiters = volume_of(tree)->waiters;

	pthread_mutex_lock(&waiters->lock);
	waiters->is_ending = true;
	pthread_cond_signal(&waiters->changed);
	pthread_mutex_unlock(&waiters->lock);
	if (waiters->is_running)
		pthread_join(waiters->thread, NULL);
}
