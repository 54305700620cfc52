/* SPDX-License-Identifier: Apache-2.0 */
/* The changes that a mount's upper layer in CephFS has yet to get, and how long to wait for them. */
#ifndef TENANT_MOUNT_BACKLOG_H
#define TENANT_MOUNT_BACKLOG_H

#include "tenant/mount/mount.h"

/*
 * The hooks of struct union_setup. @context is the mount. The first shows a drain's progress to
 * those who wait for it, and returns whether to give it up.
 */
bool backlog_watch_drain(void *context);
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

/* The rest are called under tenant.lock. */

/* A number that changes whenever a backlog shrinks or a mount goes. */
uint64_t backlog_progress(struct tenant *tenant);
/* Set mount_cell.is_shipped if the mount has ended and Ceph has all of its changes, if only in a log. */
void backlog_note_shipped(struct mount *mount);
/* This mount now answers for any log that an earlier one has left in its layer. */
void backlog_forget_left_log(struct mount *mount);
/* -EIO if layers have been left with logs since the last call. */
int backlog_report_left_logs(struct tenant *tenant, struct error *error);

#endif
