/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What the files of volume/ share: the volume, and a node for each object that the kernel knows.
 *
 * Order: vnode.locksets_lock > vnode.lock > a lease > volume.mtime_lock > volume.lock.
 * Only the last is never held across I/O.
 */
#ifndef VOLUME_NODE_H
#define VOLUME_NODE_H

#include <stdatomic.h>
#include <sys/queue.h>

#include "base/table.h"
#include "layer/layer.h"
#include "proto/options.h"
#include "volume/cells.h"
#include "volume/volume.h"

/* What the kernel was last told of a file. */
struct shown {
	uint64_t size, stamp;
	int64_t mtime;
	bool is_known; /* a successor does not know what the kernel has seen */
	bool may_be_stale; /* its pages may be older than that */
};

/* What BPF knows of a node. */
enum vnode_publication {
	VNODE_UNPUBLISHED,
	VNODE_PUBLISHED,
	VNODE_WITHDRAWN, /* it has an old record, and is told to pass requests to the daemon */
};

struct vnode {
	struct volume *volume;
	struct vnode_cell *cell; /* volume.lock, to change its lookups */
	_Atomic mode_t mode; /* as last seen */

	struct table_link by_id, by_ino; /* volume.lock */
	unsigned int refs; /* volume.lock; calls in progress, handles and children */
	/* Where it was last seen. That is a hint, which another client may have made wrong. */
	struct vnode *parent; /* volume.lock; NULL for the root */
	struct name_cell *place; /* volume.lock; may be NULL */
	uint64_t moved_at; /* volume.lock; volume.moves when this mount last changed the name */
	struct store_obj *obj; /* volume.lock; NULL until it is needed again */
	TAILQ_ENTRY(vnode) recent; /* volume.lock */
	bool is_recent; /* volume.lock */
	bool is_pinned; /* volume.lock; @obj could not be found again */
	struct vlisting *listing; /* volume.lock */
	uint64_t cached_stamp; /* volume.lock; of the bytes that the kernel may have */
	struct shown shown; /* volume.lock */
	atomic_uint opens;
	atomic_bool is_hidden; /* its name is a reserved one */

	pthread_mutex_t lock;
	atomic_uint changers; /* lock, to change it; changes in progress, and opens for writing */
	enum vnode_publication publication; /* lock */
	bool has_published_xattrs; /* lock */
	bool lacks_capability; /* lock; as far as this mount knows */
	struct vhandle *writer; /* lock; the latest one, while the store may lack some writes */
	struct turn *turn; /* lock; while it has a @writer */
	TAILQ_ENTRY(vnode) unsynced; /* volume.lock; while it has a @writer */
	atomic_bool needs_mtime_check; /* volume.mtime_lock, to change it */
	atomic_bool has_told_error; /* a close has reported vnode_cell.write_error */

	pthread_mutex_t locksets_lock;
	LIST_HEAD(, lockset) locksets; /* locksets_lock */
	atomic_uint lost_flocks; /* locksets_lock, to change it; of opens that have no handle */
};

struct vnode_queue {
	TAILQ_HEAD(, vnode) nodes;
	size_t count;
};

struct volume {
	struct tree tree;
	struct layer layer;
	char *path;
	int consistency;
	struct claim *claim;
	struct store_locker *presence; /* shows other daemons that it is mounted; may be NULL */
	struct tree_kernel kernel;
	struct volume_keeper keeper;
	int64_t last_death; /* a predecessor wrote nothing after this */
	struct vnode *root;
	uint64_t first_id;
	struct ledger_section *section;
	struct journal *journal;
	struct name_cell **pending_names; /* a predecessor's, until they are checked */
	size_t pending_count;
	struct waiters *waiters;
	struct leases *leases;
	pthread_mutex_t mtime_lock;
	struct mtime_queue mtime_queue;

	pthread_mutex_t lock;
	struct table by_id, by_ino, handles; /* lock */
	uint64_t last_id, last_order; /* lock */
	TAILQ_HEAD(, vnode) unsynced; /* lock; oldest first */
	atomic_size_t unsynced_count; /* lock, to change it */
	_Atomic uint64_t moves; /* lock, to change it; counts this mount's changes of names */
	struct vnode_queue recent[2]; /* lock; files and directories that have their objects */
};

/* A node and its object, for the length of a call. */
struct vref {
	struct vnode *node;
	struct store_obj *obj;
};

/* A note in the ledger of a name that is about to be made. */
struct pending_name {
	struct ledger_section *section;
	struct name_cell *cell;
};

/*
 * Until the end of the scope, a successor looks for @node at that name too. So it finds the node on
 * either side of a rename. @node may be NULL.
 */
#define guard_new_name(node, dir, name)                                                    \
	cleanup(pending_name_drop) __attribute__((unused)) struct pending_name GUARD_NAME( \
		__LINE__) = pending_name_for_node(node, dir, name)
/* Until the end of the scope, a successor removes that hidden name unless a node has it. */
#define guard_temporary_name(dir, name)                                                    \
	cleanup(pending_name_drop) __attribute__((unused)) struct pending_name GUARD_NAME( \
		__LINE__) = pending_name_for_temporary(dir, name)
#define autovref cleanup(vref_put)
#define autoput_vnode cleanup(vnode_put_scoped)

static inline struct volume *volume_of(struct tree *tree)
{
	return container_of(tree, struct volume, tree);
}

static inline struct store_traits volume_traits(const struct volume *volume)
{
	return store_traits(volume->layer.root);
}

static inline uint64_t volume_new_id(struct volume *volume)
{
	guard(&volume->lock);
	return ++volume->last_id;
}

static inline int64_t nanoseconds_of(struct timespec time)
{
	return (int64_t)((uint64_t)time.tv_sec * 1000000000 + time.tv_nsec);
}

/* node.c */
/* The inode number that users see: the store's own, where that is unique and small enough. */
uint64_t volume_ino(const struct volume *volume, uint64_t dev, uint64_t ino);
/* These two take a predecessor's cell. Restore the nodes, make the root, then restore the names. */
int vnode_restore(struct volume *volume, struct vnode_cell *cell);
void vnode_restore_name(struct volume *volume, struct name_cell *cell);
int vnode_make_root(struct volume *volume);
/* Put a restored node that has no place below the root. */
void vnode_adopt_orphan(struct vnode *node);
int vnode_get(struct volume *volume, uint64_t id, struct vnode **out);
/* The node of the object with the stored @attr, or NULL. */
struct vnode *vnode_find(struct volume *volume, const struct attr *attr);
bool vnode_matches(const struct vnode *node, const struct attr *attr);
void vnode_put(struct vnode *node);
/* Count a lookup of @obj, found at @name no earlier than volume.moves was @moves. */
int vnode_enter(struct vnode *dir, const char *name, struct store_obj *obj, const struct attr *attr,
		uint64_t moves, struct vnode **out);
/* Returns whether the kernel has now forgotten it. */
bool vnode_forget(struct vnode *node, uint64_t lookups);
/* This mount has given it that name, or with NULL taken away the one that it had. */
void vnode_move(struct vnode *node, struct vnode *dir, const char *name);
/* These three are for guard_new_name() and guard_temporary_name(). */
struct pending_name pending_name_for_node(struct vnode *node, const struct vnode *dir,
					  const char *name);
struct pending_name pending_name_for_temporary(const struct vnode *dir, const char *name);
void pending_name_drop(struct pending_name *pending);
bool vnode_is_at(struct vnode *node, const struct vnode *dir, const char *name);
/* Its directory, with a reference, and its name. NULL for the root. The name may be empty. */
struct vnode *vnode_place(struct vnode *node, char name[NAME_MAX + 1]);
/* From the top of the store's client. The caller frees it. */
char *vnode_path(struct vnode *node);
/* Call @visit for every node. No request is in progress. */
void vnode_visit_all(struct volume *volume, void (*visit)(struct vnode *node));
void vnode_free_all(struct volume *volume);

/* locate.c */
int vref_get(struct volume *volume, uint64_t id, struct vref *ref);
/* -ESTALE: the object is gone, or has moved to where it cannot be found. */
int vnode_open(struct vnode *node, struct store_obj **out);
void vref_put(struct vref *ref);
/* As users see it. */
int vref_stat(const struct vref *ref, struct attr *attr);
/* Turn the stored @attr into what users see. */
void vnode_adjust(struct vnode *node, struct attr *attr);
/* These two under volume.lock. @obj is the node's, and has just been used. */
void vnode_keep_object(struct vnode *node, struct store_obj *obj);
void vnode_drop_object(struct vnode *node);

static inline void vnode_put_scoped(struct vnode **node)
{
	vnode_put(*node);
}

#endif
