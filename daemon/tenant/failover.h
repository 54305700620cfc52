/* SPDX-License-Identifier: Apache-2.0 */
/* What a tenant leaves with its keeper, and when its daemon makes way for a successor. */
#ifndef TENANT_FAILOVER_H
#define TENANT_FAILOVER_H

#include "failover/keeper_client.h"
#include "fusebpf.h"
#include "failover/journal.h"

struct tenant;

struct failover {
	struct keeper_client keeper;
	struct ledger *ledger; /* NULL for @missing */
	struct error missing;
	struct journal_room room;
	_Atomic uint64_t losses; /* stands in for the ledger's */
	bool is_successor;
	bool is_opening; /* tenant.lock; so its mounts cannot be opened yet */
	bool is_recovering; /* tenant.lock; so no new mount is admitted */
	bool is_settling; /* tenant.lock; the thread that recovers has not ended */
	unsigned int unkept; /* tenant.lock; mounts that would die with the daemon */
	char **disconnected; /* tenant.lock; mount points whose rings ended with the predecessor */
	size_t disconnected_count; /* tenant.lock */
};

/*
 * First of all in a successor: get the ledger, and the run-time directory. If the configuration
 * file has gone bad, tenant.config becomes the predecessor's. Returns the control socket.
 */
int failover_inherit(struct tenant *tenant, struct error *error);
/* Or else, before anything uses the ledger. Without one, the tenant only lacks failover. */
void failover_open(struct tenant *tenant);
/* As fusebpf_new(), but a successor takes up what its predecessor has left. */
int failover_load_fast_path(struct tenant *tenant, const struct fusebpf_options *options);
/* Once the tenant is open. */
void failover_start(struct tenant *tenant, int listener);

/* How many mounts may have lost changes since the tenant started. */
_Atomic uint64_t *failover_losses(struct failover *failover);

/* These two under tenant.lock. The second takes NULL for all. */
void failover_note_disconnected(struct failover *failover, const char *mountpoint);
void failover_forget_disconnected(struct failover *failover, const char *mountpoint);

/* Make way for @program, after saying so on @socket. It returns only if it refuses. */
int failover_restart(struct tenant *tenant, const char *program, int socket, struct error *error);

#endif
