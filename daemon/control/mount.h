/* SPDX-License-Identifier: Apache-2.0 */
/* The life of a mount: prepared, served, and taken down. */
#ifndef CONTROL_MOUNT_H
#define CONTROL_MOUNT_H

#include "base/message.h"
#include "base/options.h"
#include "control/tenant.h"
#include "fuse/session.h"

/* libfuse and libfusebpf both stop at 1,024. */
#define MOUNT_LIMIT 1000

struct mount {
	struct tenant *tenant;
	struct message request;
	struct options options;
	struct loan *loan;
	struct image *image;
	struct unionfs *fs;
	struct session *session;
	struct fusebpf_conn *fast_path;
	uint32_t sharing; /* as in struct union_kernel */
	dev_t device;
	uint32_t account; /* its id in the meter, or 0 */

	TAILQ_ENTRY(mount) link; /* tenant.lock */
	enum {
		MOUNT_PREPARED,
		MOUNT_SERVED,
		MOUNT_ENDED
	} state; /* tenant.lock */
	unsigned int users; /* tenant.lock; of a mount that is in the list */
};

/* prepare.c. Open the layers of a PREPARE, CHECK or REPAIR request, which it takes. */
int mount_prepare(struct tenant *tenant, struct message *request, struct mount **out,
		  struct error *error);

/* These two take a prepared mount, whatever the result. The first also takes @fd. */
int mount_serve(struct mount *mount, int fd, dev_t device, struct error *error);
void mount_discard(struct mount *mount);

/* Under tenant.lock. Have the fast path count its answers, or not, as the accounts say. */
void mount_update_account(struct mount *mount);

/* umount does not wait for the daemon, so whoever depends on it asks the kernel first. */
void mount_notice_unmounts(struct tenant *tenant);
bool mount_is_own(struct tenant *tenant, dev_t device);
/* Hold the next mount that is served, and let go of @previous, which may be NULL. */
struct mount *mount_next_served(struct tenant *tenant, struct mount *previous);
void mount_put(struct mount *mount);
/* Once this returns, the stores hold every change, and unmounted layers are free. */
int mount_sync_all(struct tenant *tenant, struct error *error);
/* For a stop, so that no limit is why changes are still unwritten when its time is up. */
void mount_lift_limits(void);
/* Unmount everything, in use or not, and refuse new mounts. */
int mount_stop_all(struct tenant *tenant, struct error *error);

#endif
