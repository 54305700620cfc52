/* SPDX-License-Identifier: Apache-2.0 */
/* The changes that a mount's upper layer in CephFS has yet to get, and how long to wait for them. */
#ifndef TENANT_MOUNT_BACKLOG_H
#define TENANT_MOUNT_BACKLOG_H

#include "tenant/mount/mount.h"

/* The hooks of struct union_setup. @context is the mount. */
bool backlog_gives_way(void *context);
void backlog_closing(void *context);

/* Once its union is open. */
void backlog_attach(struct mount *mount);
/* For a job on a mount that is only prepared: wait until the layer has no log. */
int backlog_drain(struct mount *mount, struct error *error);
/* Before its union is freed. It takes no more changes. */
void backlog_begin_leaving(struct mount *mount);
/* For a mount that cannot go on: free what it has inherited. */
void backlog_drop_inherited(struct mount *mount);

/* Whether some mount's writers may be waiting for room. */
bool backlog_holds_up_writers(struct tenant *tenant);

/* These are called under tenant.lock. It changes whenever a backlog shrinks or a mount goes. */
uint64_t backlog_progress(struct tenant *tenant);
/* Whether it has ended, and Ceph has all of its changes, if only in a log. */
bool backlog_is_shipped(struct mount *mount);

#endif
