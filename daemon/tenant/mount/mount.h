/* SPDX-License-Identifier: Apache-2.0 */
/* The life of a mount: prepared, served, and taken down. */
#ifndef TENANT_MOUNT_MOUNT_H
#define TENANT_MOUNT_MOUNT_H

#include "proto/message.h"
#include "proto/options.h"
#include "image_store/pinned_image.h"
#include "tenant/tenant.h"
#include "fuse/session.h"
#include "store/ceph/cephfs.h"
#include "union/union.h"

/* libfuse and libfusebpf both stop at 1,024. */
#define MOUNT_LIMIT 1000

/* What a successor needs of a mount, besides its request and its descriptors. */
struct mount_cell {
	uint64_t device;
	struct session_init init;
	struct union_tokens tokens; /* a volume's is @upper */
	/* Until a volume has redone its writes: when its last session is known to have lived, or 0. */
	_Atomic int64_t last_alive;
	struct cephfs_unsafe unsafe;
	bool has_fast_path;
	uint32_t fast_path_id; /* under which its open shares are counted, or 0 */
	atomic_bool has_failed;
	char cause[512]; /* of that */
	struct digest image; /* with image=, and else absent from an older daemon's cell */
};

enum mount_state {
	MOUNT_PREPARED,
	MOUNT_RECOVERING, /* it is a predecessor's, and its requests wait */
	MOUNT_SERVED,
	MOUNT_FAILED, /* it could not be recovered, and gives EIO until it is unmounted */
	MOUNT_ENDED
};

struct mount {
	struct tenant *tenant;
	struct message request;
	struct options options;
	struct pinned_image pinned; /* with image= */
	struct image_ref *image_ref;
	struct image *image;
	struct tree *tree;
	struct unionfs *fs; /* the tree's, unless that is a volume */
	struct session *session;
	struct fusebpf_conn *fast_path;
	uint32_t sharing; /* as in struct tree_kernel */
	struct error no_ring; /* why the option io_uring is not in effect */
	dev_t device;
	uint32_t account; /* its id in the meter, or 0 */

	struct ledger_section *section; /* NULL if it will have no successor */
	struct mount_cell *cell;
	struct image_numbers *numbers;
	struct store_obj *upper, *work; /* the keeper has their descriptors; a volume is @upper */
	struct cephfs_tracker *tracker; /* of those two, if they are in CephFS */
	bool is_inherited;
	int64_t inherited_at; /* before the predecessor's Ceph session was ended */
	bool is_unkept; /* it counts in failover.unkept */

	TAILQ_ENTRY(mount) link; /* tenant.lock */
	enum mount_state state; /* tenant.lock */
	unsigned int users; /* tenant.lock; of a mount that is in the list */
	struct error obstacle; /* tenant.lock; what its recovery is waiting for */
};

/* prepare.c. Open the layers of a PREPARE, CHECK or REPAIR request, which it takes. */
int mount_prepare(struct tenant *tenant, struct message *request, struct mount **out,
		  struct error *error);

/* These two for an inherited mount. The first may be tried again and again. */
int mount_connect(struct mount *mount, struct error *error);
int mount_reopen(struct mount *mount, struct error *error);
/* These two take a prepared mount, whatever the result. The first also takes @fd. */
int mount_serve(struct mount *mount, int fd, dev_t device, struct error *error);
void mount_discard(struct mount *mount);

/* For an inherited mount that is open again. It takes @fd, which is -1 if the mount has gone. */
int mount_resume(struct mount *mount, int fd, struct error *error);
/* Or else give its requests errors. It takes @fd. */
int mount_fail(struct mount *mount, int fd, const char *cause);
/* After either: it is no longer recovering. */
void mount_publish(struct mount *mount);

/* Leave word for a successor that other clients may have had their way with the files. */
void mount_note_eviction(struct tenant *tenant);

int mount_checkpoint(struct mount *mount);
/* Call it every second or so. While Ceph stalls, callers stay killable and other requests go on. */
void mount_finish_interrupted(struct tenant *tenant);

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
