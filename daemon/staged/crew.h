/* SPDX-License-Identifier: Apache-2.0 */
/* Running the independent steps of a batch side by side, since each mostly waits for the cluster. */
#ifndef STAGED_CREW_H
#define STAGED_CREW_H

#include "staged/batch.h"

struct task {
	struct delta *delta;
	struct name_change *change; /* if it is about one name, which is in @delta */
	unsigned int wave; /* the tasks of a lower one end first */
};

/* It starts zeroed. */
struct tasks {
	struct task *items;
	size_t count;
	int err; /* of adding one */
};

void tasks_add(struct tasks *tasks, struct task task);
void tasks_free(struct tasks *tasks);

/* It may be called again for a task that has failed. */
typedef int crew_step_t(const struct task *task);
/* No lock. It stops at the first failure, and with -EINTR once the store is closing. */
int crew_run(struct staged *store, struct tasks *tasks, crew_step_t *step, struct error *error);

#endif
