// SPDX-License-Identifier: Apache-2.0
#include "staged/crew.h"

#include <sys/param.h>

#include "base/array.h"

/* For one store, and besides each store's own for a whole tenant. */
#define CREW_THREADS 16
#define TENANT_THREADS 64

struct crew {
	struct staged *store;
	crew_step_t *step;
	const struct task *tasks;
	size_t count;
	atomic_size_t next;
	atomic_int err;
	const struct task *failed; /* by the thread that sets @err */
};

void tasks_add(struct tasks *tasks, struct task task)
{
	struct task *slot = array_push(&tasks->items, &tasks->count);

	if (slot)
		*slot = task;
	else
		tasks->err = -ENOMEM;
}

void tasks_free(struct tasks *tasks)
{
	free(tasks->items);
}

static void *take_tasks(void *argument)
{
	struct crew *crew = argument;
	struct staged *store = crew->store;

	throttle_enter(&store->flow);
	for (size_t i; !crew->err && (i = crew->next++) < crew->count;) {
		int err = store->is_closing ? -EINTR :
					      PAST_QUOTAS(store, crew->step(&crew->tasks[i]));
		int none = 0;

		/* What has gone from the tree will not come back, so a repair goes on without it. */
		if (!err || (err == -ENOENT && store->cuts_damage))
			store->progress++;
		else if (atomic_compare_exchange_strong(&crew->err, &none, err))
			crew->failed = &crew->tasks[i];
	}
	return NULL;
}

static bool hire(struct crew *crew, pthread_t *thread)
{
	atomic_uint *workers = &crew->store->room->workers;

	if (++*workers <= TENANT_THREADS && !pthread_create(thread, NULL, take_tasks, crew))
		return true;
	--*workers;
	return false;
}

static void run_wave(struct crew *crew)
{
	pthread_t threads[CREW_THREADS];
	size_t count = 0;

	while (count + 1 < MIN(crew->count, CREW_THREADS) && hire(crew, &threads[count]))
		count++;
	take_tasks(crew);
	while (count--) {
		pthread_join(threads[count], NULL);
		crew->store->room->workers--;
	}
}

static const char *name_of(const struct task *task)
{
	const struct name_change *change = task->change ?: delta_next_gain(task->delta, NULL);

	return change ? change->entry->name : task->delta->origin_name ?: ".";
}

static int compare_waves(const void *first, const void *second)
{
	const struct task *a = first, *b = second;

	return (a->wave > b->wave) - (a->wave < b->wave);
}

int crew_run(struct staged *store, struct tasks *tasks, crew_step_t *step, struct error *error)
{
	if (tasks->err)
		return error_errno(error, tasks->err, "cannot plan how to apply the log");
	if (tasks->count)
		qsort(tasks->items, tasks->count, sizeof(*tasks->items), compare_waves);
	for (size_t first = 0; first < tasks->count;) {
		struct crew crew = { store, step, .tasks = tasks->items + first };

		while (first < tasks->count && tasks->items[first].wave == crew.tasks->wave) {
			first++;
			crew.count++;
		}
		run_wave(&crew);
		if (crew.failed) {
			error_errno(error, crew.err, "cannot apply a change of '%s' in CephFS",
				    name_of(crew.failed));
			error_sanitize(error->text);
			return crew.err;
		}
	}
	return 0;
}
