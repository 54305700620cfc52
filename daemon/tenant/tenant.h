/* SPDX-License-Identifier: Apache-2.0 */
/* The state that all of a tenant's mounts share. */
#ifndef TENANT_TENANT_H
#define TENANT_TENANT_H

#include <sys/queue.h>

#include "failover/journal.h"
#include "failover/keeper_client.h"
#include "fuse/pool.h"
#include "fuse/posting/posting.h"
#include "image/image_table.h"
#include "proto/config.h"
#include "proto/options.h"
#include "staged/staged.h"
#include "store/ceph/cluster.h"
#include "tenant/accounts.h"
#include "tenant/periodic.h"
#include "tenant/tenant_cgroup.h"

/* How far a successor has come with the mounts that it has inherited. It only moves forward. */
enum recovery_phase {
	RECOVERY_CONNECTING, /* the daemon is still starting, so they can only connect to Ceph */
	RECOVERY_REOPENING, /* they open their layers, and no new mount is admitted */
	RECOVERY_CATCHING_UP, /* they answer the requests that the kernel has sent again */
	RECOVERY_DONE /* or there was no predecessor */
};

/* A layer that was released with changes still in its log. */
struct left_log {
	char *path;
	struct error note;
};

/* Lock order: settings.lock > accounts.lock > tenant.lock. */
struct tenant {
	const char *name;
	struct config config; /* as the daemon started; struct settings has the keys that change */
	struct tenant_cgroup cgroup;
	struct accounts accounts;
	char run_path[PATH_MAX];
	int run_fd; /* locked for as long as the daemon or its keeper lives */
	struct fusebpf *fb; /* NULL for @no_fast_path */
	struct error no_fast_path;
	struct cache *cache;
	struct image_table *images;
	struct pool *pool;
	struct cluster cluster;

	bool is_successor;
	struct keeper_client keeper;
	struct ledger *ledger; /* NULL for @no_failover */
	struct journal_room journal_room;
	struct staged_room staged_room;
	struct posting_room posting_room;
	struct periodic checkpointer;
	_Atomic uint64_t losses; /* if there is no ledger to count them in */

	pthread_mutex_t lock; /* never held across I/O on a store; guards the rest */
	pthread_cond_t changed;
	TAILQ_HEAD(, mount) mounts; /* those that are served, or are being taken down */
	unsigned int mount_count; /* those that are being prepared, too */
	uint64_t last_serial; /* of a mount in the list */
	unsigned int arriving; /* mounts with an upper layer in CephFS that are being prepared */
	uint64_t handovers; /* of a log, to a mount that was waiting for it */
	unsigned int unkept; /* mounts that would die with the daemon */
	struct error no_failover;
	enum recovery_phase recovery;
	char **disconnected; /* mount points whose rings ended with the predecessor */
	size_t disconnected_count;
	struct error lost; /* a failed sync at an unmount, until it is reported */
	struct left_log *left_logs; /* likewise, or until their layers are mounted again */
	size_t left_log_count;
	bool has_served, stopping;
	bool leaves_logs; /* the stop can wait no longer for backlogs */
};

/* In the run-time directory, from a tenant's first mount until it is stopped. */
#define TENANT_SERVED_FILE "served"

int tenant_init(struct tenant *tenant, const char *name, const char *cgroup, struct error *error);
void tenant_await_recovery(struct tenant *tenant, enum recovery_phase phase);
/* How many mounts may have lost changes since the tenant started. */
_Atomic uint64_t *tenant_losses(struct tenant *tenant);
/* Log and count one, and have the next sync or stop report it. */
void tenant_note_loss(struct tenant *tenant, const struct error *loss);
/* As cluster_get(), for a layer of a request and with the identity that it gives. */
int tenant_get_client(struct tenant *tenant, const struct message *request,
		      const struct options *options, size_t layer, struct timespec deadline,
		      struct cephfs **out, const char **below, struct error *error);

/* The rest are called under tenant.lock. Wait for tenant.changed; false if the time is up. */
bool tenant_wait(struct tenant *tenant, struct timespec deadline);
/* -ESHUTDOWN: the daemon is stopping. */
int tenant_check_running(const struct tenant *tenant, struct error *error);
void tenant_note_served(struct tenant *tenant);
void tenant_note_disconnected(struct tenant *tenant, const char *mountpoint);
/* With NULL, all of them. */
void tenant_forget_disconnected(struct tenant *tenant, const char *mountpoint);

#endif
