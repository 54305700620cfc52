/* SPDX-License-Identifier: Apache-2.0 */
/* Taking mounts down, and waiting until the stores have their changes. */
#ifndef TENANT_MOUNT_TEARDOWN_H
#define TENANT_MOUNT_TEARDOWN_H

#include "tenant/mount/mount.h"

/* A stop lifts the rate limits, so that they leave no change unwritten when its time is up. */
#define STOP_LIFT_SECONDS 75

/* Free a mount that nobody uses, in whatever state it is. */
void mount_discard(struct mount *mount);
/* The same in the background, for one that was inherited as MOUNT_ENDED. */
void mount_discard_later(struct mount *mount);
/* Close its layers. Unless it @stays_kept, the keeper forgets them too. */
void mount_close_tree(struct mount *mount, bool stays_kept);
/* Under tenant.lock. Have it discarded in the background, if it is served or has failed. */
void mount_end(struct mount *mount);
/* umount does not wait for the daemon, so whoever depends on it asks the kernel first. */
void mount_notice_unmounts(struct tenant *tenant);

/* Once this returns, the layers' trees hold every change, and unmounted layers are free. */
int mount_sync_all(struct tenant *tenant, struct error *error);
/* Unmount everything, in use or not, and refuse new mounts. A log that takes too long stays. */
int mount_stop_all(struct tenant *tenant, struct error *error);

#endif
