/* SPDX-License-Identifier: Apache-2.0 */
/* A mount, and the tenant's list of them. prepare.h, serve.h and teardown.h have its life. */
#ifndef TENANT_MOUNT_MOUNT_H
#define TENANT_MOUNT_MOUNT_H

#include "fuse/session.h"
#include "image_store/pinned_image.h"
#include "tenant/tenant.h"
#include "union/union.h"

/* libfuse and libfusebpf both stop at 1,024. */
#define MOUNT_LIMIT 1000

/* What a successor needs of a mount, besides its request and its descriptors. */
struct mount_cell {
	uint64_t device;
	struct session_init init;
	struct union_tokens tokens; /* a volume's is @upper */
	/* Until a volume has redone its writes: when its last session was seen alive, or 0. */
	_Atomic int64_t last_alive;
	struct cephfs_unsafe unsafe;
	bool has_fast_path;
	atomic_bool is_shipped; /* see backlog_note_shipped() */
	struct tree_untold untold;
	atomic_bool has_failed;
	char cause[512]; /* of that */
	struct digest image; /* with image= */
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
	int client; /* the socket of whoever waits for a job such as a check, or -1 */
	struct options options;
	struct pinned_image pinned; /* with image= */
	struct image_ref *image_ref;
	struct image *image;
	struct tree *tree;
	struct unionfs *fs; /* the tree's, unless that is a volume */
	struct session *session;
	struct fusebpf_conn *fast_path;
	struct posting *posting; /* NULL if no change of it can be posted */
	uint32_t mappings, sharing; /* as in struct tree_kernel */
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
	bool is_unkept; /* it counts in tenant.unkept */

	TAILQ_ENTRY(mount) link; /* tenant.lock */
	enum mount_state state; /* tenant.lock */
	unsigned int users; /* tenant.lock; of a mount that is in the list */
	struct error obstacle; /* tenant.lock; what its recovery is waiting for */
	uint64_t serial; /* tenant.lock; of its place in the list */
	bool is_arriving; /* tenant.lock; it counts in tenant.arriving */

	struct staged *staged; /* tenant.lock; the union's, for as long as it may be asked */
	bool is_leaving; /* tenant.lock; its union is being freed */
	uint64_t drain_progress; /* tenant.lock; as last seen */
	struct timespec drain_deadline; /* tenant.lock; of a mount that is refused */
};

/* A union_check() of a prepared mount, for the client at @socket, which may be -1. */
struct mount_check {
	struct union_check check;
	struct mount *mount;
	int socket;
};

static inline const char *mount_point(const struct mount *mount)
{
	return mount->request.fields[PREPARE_MOUNTPOINT];
}

/* Under tenant.lock. A mount joins the tenant's list when it leaves MOUNT_PREPARED. */
void mount_set_state(struct mount *mount, enum mount_state state);
/* Under tenant.lock. Whether it is being prepared, and may be taking over a log. */
void mount_set_arriving(struct mount *mount, bool is_arriving);
/* Under tenant.lock. Have the fast path count its answers, or not, as the accounts say. */
void mount_update_account(struct mount *mount);
/* With the fast path, its backing files are in a table of the whole tenant's. */
void mount_visit_backings(struct mount *mount, void (*visit)(struct fusebpf *fb, int32_t id));
/* For a mount_check: whether its client has hung up, or the daemon is stopping. */
bool mount_check_is_cancelled(struct union_check *check);

/* Hold the next mount that is served, and let go of @previous, which may be NULL. */
struct mount *mount_next_served(struct tenant *tenant, struct mount *previous);
void mount_put(struct mount *mount);
bool mount_is_own(struct tenant *tenant, dev_t device);
/* As mount_update_account(), for each that is served. */
void mount_update_accounts(struct tenant *tenant);

#endif
