/* SPDX-License-Identifier: Apache-2.0 */
/* The daemon's side of the keeper. It lists what that holds, and so can replace a dead one. */
#ifndef FAILOVER_KEEPER_CLIENT_H
#define FAILOVER_KEEPER_CLIENT_H

#include <pthread.h>
#include <sched.h>

#include "failover/keeper/items.h"
#include "failover/keeper/launch.h"
#include "failover/keeper/protocol.h"

struct keeper_client {
	const char *tenant, *cgroup;
	const char *home; /* a cgroup for the keeper, should it not get into the root */
	cpu_set_t cpus; /* for the keeper, whatever the daemon is confined to */
	_Atomic pid_t pid; /* 0 while there is none that has every item */

	pthread_mutex_t lock; /* held while the keeper answers */
	struct peer peer; /* lock */
	struct items items; /* lock */
	bool is_open, is_armed; /* lock */
};

void keeper_init(struct keeper_client *keeper, const char *tenant, const char *cgroup,
		 const char *home);
/* One of these two: start a keeper, or get the items of the one that has started this daemon. */
int keeper_start(struct keeper_client *keeper);
int keeper_inherit(struct keeper_client *keeper);
/* End the keeper, which closes all that it holds. */
void keeper_close(struct keeper_client *keeper);
/* Call it every second or so. */
void keeper_watch(struct keeper_client *keeper);

/* The fields are copied. The descriptors must stay open until the item is dropped or replaced. */
int keeper_put(struct keeper_client *keeper, const struct message *item);
void keeper_drop(struct keeper_client *keeper, const char *name);
/* A copy, with descriptors of its own. -ENOENT: there is no such item. */
int keeper_get(struct keeper_client *keeper, const char *name, struct message *copy);
/* A copy of its first descriptor. */
int keeper_get_fd(struct keeper_client *keeper, const char *name);
/* The number that follows @prefix in the name of each such item. The caller frees them. */
ssize_t keeper_list(struct keeper_client *keeper, const char *prefix, uint64_t **numbers);

/* From now on the daemon's death is worth a successor, and no earlier death counts against it. */
void keeper_arm(struct keeper_client *keeper);

/* Make an ITEM_PROGRAMS of the daemon at @path and the keeper beside it. Free it in any case. */
int keeper_open_programs(const char *path, struct message *programs, struct error *error);
/* Exit, for @programs or with NULL the same ones to take over. It returns if that cannot be. */
int keeper_hand_over(struct keeper_client *keeper, const struct message *programs);

#endif
