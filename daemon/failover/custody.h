/* SPDX-License-Identifier: Apache-2.0 */
/* The daemon's side of the keeper. It lists what the keeper holds, and so can replace a dead one. */
#ifndef FAILOVER_CUSTODY_H
#define FAILOVER_CUSTODY_H

#include <pthread.h>
#include <sched.h>

#include "failover/keeper/items.h"
#include "failover/keeper/launch.h"
#include "failover/keeper/protocol.h"

/* A daemon's executable, and that of the keeper which belongs to it. */
struct programs {
	int fds[PROGRAM_FDS];
};

/* Open the daemon at @path, and the keeper beside it. Close them whatever the result. */
int programs_open(const char *path, struct programs *programs, struct error *error);
void programs_close(struct programs *programs);

struct custody {
	const char *tenant, *cgroup;
	const char *home; /* a cgroup for the keeper, should it not get into the root */
	cpu_set_t cpus; /* for the keeper, whatever the daemon is confined to */
	_Atomic pid_t keeper_pid; /* 0 while there is none that has every item */

	pthread_mutex_t lock; /* held while the keeper answers */
	struct peer keeper; /* lock */
	struct items items; /* lock */
	bool is_open, is_steady; /* lock */
};

void custody_init(struct custody *custody, const char *tenant, const char *cgroup,
		  const char *home);
/* One of these two: start a keeper, or get the items of the one that has started this daemon. */
int custody_start(struct custody *custody);
int custody_inherit(struct custody *custody);
/* End the keeper, which closes all that it holds. */
void custody_close(struct custody *custody);
/* Call it every second or so. */
void custody_watch(struct custody *custody);

/* The fields are copied. The descriptors must stay open until the item is dropped or replaced. */
int custody_keep(struct custody *custody, const struct message *item);
void custody_drop(struct custody *custody, const char *name);
/* A copy, with descriptors of its own. -ENOENT: there is no such item. */
int custody_get(struct custody *custody, const char *name, struct message *copy);
/* The number that follows @prefix in the name of each such item. The caller frees them. */
ssize_t custody_list(struct custody *custody, const char *prefix, uint64_t **numbers);

/* From now on the daemon's death is worth a successor, and no earlier death counts against it. */
void custody_steady(struct custody *custody);
/* Exit, for @programs or with NULL the same ones to take over. It returns if that cannot be. */
int custody_hand_over(struct custody *custody, const struct programs *programs);

#endif
