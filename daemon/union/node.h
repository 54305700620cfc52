/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A mount's state, and the objects that it knows.
 *
 * An object of the image has its image id for as long as the mount lasts, also once it is copied
 * up. BPF hands those ids out unseen, so their lookups are not counted: the node of an untouched
 * object exists only while it is in use, and that of a changed one until it is deleted and the
 * kernel has let go of it. Other objects get private ids, which are counted as usual.
 *
 * Lock order: node.copy_lock > unionfs.tree_lock > node.share_lock > node.map_lock or unionfs.lock.
 * Nobody waits for a second copy_lock. unionfs.wake_lock and node.record_lock come after tree_lock.
 */
#ifndef UNION_NODE_H
#define UNION_NODE_H

#include <sys/queue.h>

#include "base/table.h"
#include "tree/kept_mtime.h"
#include "union/object_cache.h"
#include "union/union.h"
#include "union/work.h"

enum sharing {
	SHARING_ALLOWED,
	SHARING_ENDED,
	SHARING_UPPER, /* of a private id: its own copy backs every open. See upper_passthrough.c. */
};

/* A name in the upper layer. It holds a reference to its directory, and is a cell of the ledger. */
struct node_name {
	struct node_name *next;
	struct node *dir;
	struct ledger_section *section;
	/* A successor reads only from here on. */
	uint64_t node_id, dir_id;
	char stored[];
};

#define autoname cleanup(node_name_drop)

/*
 * What a successor cannot learn of a node from the layers. Counts go up before a reply and down
 * after one, so a daemon's death can only leave them too high.
 */
struct node_cell {
	uint64_t id, ino;
	uint64_t lower; /* an image id, or 0 */
	_Atomic uint64_t upper_ino; /* 0 without a copy */
	uint64_t lookups; /* lock */
	uint32_t type;
	_Atomic enum sharing sharing; /* share_lock */
	/* share_lock. Each holds the node. With the fast path, its shares count the first kind. */
	_Atomic uint32_t shared_opens, plain_opens;
	int32_t backing_id; /* share_lock; while it has shared_opens */
	_Atomic uint32_t writers; /* each holds the node */
	_Atomic int32_t lost_write;
	/* An error that only this daemon would report, and that a successor takes for a lost write. */
	_Atomic int32_t owed_error;
	_Atomic uint64_t last_writer; /* see fsync.c */
	uint64_t last_loser; /* copy_lock; the writers up to this one must hear of @last_loss */
	int32_t last_loss; /* copy_lock */
	_Atomic uint32_t map_epoch; /* counts the failed syncs that took blocks from its map */
	atomic_bool map_is_behind; /* and the journal no longer has what it lacks */
	atomic_bool dead;
	struct kept_mtime mtime; /* lock */
	atomic_bool has_lost_data; /* so reading it fails, until it is emptied */
	atomic_bool may_be_mapped; /* for writing, by passthrough */
};

/*
 * The copy in the upper layer is reached through the index, or else the work area, or else its
 * first name. A field tagged "tree" changes only under the exclusive tree_lock. One tagged "map"
 * changes under both copy_lock and map_lock, so either is enough to read it.
 */
struct node {
	struct unionfs *fs;
	struct node_cell *cell;
	bool inherited; /* from a predecessor */
	atomic_bool dormant; /* wake_lock; its markers have not been read since */
	uint64_t id;
	uint64_t ino; /* as users see it */
	mode_t type;
	bool damaged; /* of a file in the index */
	/* What it is a copy of, merges with or takes its bytes from. */
	const struct image_entry *lower;
	struct table_link by_id, by_ino; /* lock; the second by its number in the upper layer */
	unsigned int refs; /* lock */
	bool forgotten; /* lock; dead, and unknown to the kernel */

	atomic_bool upper; /* tree; it has a copy */
	atomic_bool dead; /* tree; no name leads to it */
	struct node_name *names; /* tree, but lookups append under lock; not all of them */
	work_name parked; /* tree; its link in the work area, or 0 */
	char *indexed; /* tree; its name in the index */
	uint32_t lower_links; /* tree */
	atomic_uint subdirs; /* of a directory that merges */
	struct name_filter *_Atomic name_filter; /* likewise; it may be NULL */

	pthread_mutex_t copy_lock;
	pthread_mutex_t map_lock; /* never held across I/O */
	atomic_bool borrows; /* map; some of its bytes are still @lower's */
	_Atomic uint64_t borrowed_size; /* map; none from here on is */
	atomic_bool partial; /* map; it borrows, and may have bytes of its own */
	struct blocks *blocks; /* map; of a partial file, once they are loaded */
	atomic_bool origin_changed; /* copy_lock; @lower looks the same, but is not proved to be */
	bool map_damaged; /* copy_lock */
	atomic_bool unsaved; /* lock, and copy_lock to change; see unsaved.c */
	TAILQ_ENTRY(node) unsaved_link; /* lock */
	atomic_int save_error; /* copy_lock; of the last attempt in the background */
	atomic_bool unsized; /* copy_lock; @borrowed_size overrides the stored one */
	bool has_origin; /* copy_lock */
	bool has_redirect; /* copy_lock */
	bool anchored; /* copy_lock; its markers hold wherever it is */
	bool names_linked; /* copy_lock */
	bool holds_mtime; /* lock, and copy_lock to change; @mtime overrides the stored one */
	struct timespec mtime;

	pthread_mutex_t share_lock; /* never held across I/O */
	struct cache_pin *pin; /* share_lock; while it has shared_opens */

	struct store_file *file; /* lock; fixed while it has users */
	TAILQ_ENTRY(node) file_age; /* lock; while @file_is_listed */
	bool file_is_listed; /* lock; if not, any file is kept open for its writers. See file_cache.c. */
	unsigned int file_users; /* lock */
	atomic_bool written; /* since the last fsync */
	atomic_bool marks_synced;
	uint64_t *told; /* copy_lock; the writers that have heard of the last loss */
	size_t told_count; /* copy_lock */

	pthread_mutex_t record_lock;
	uint64_t recorded; /* lock; a position past its records in the journal, or 0 */
	TAILQ_ENTRY(node) recorded_link; /* lock; while it has one */
	const struct record *last_record; /* during a replay */
};

struct unionfs {
	struct tree tree;
	const struct idmap *ids; /* these two are for idmap/ alone, and may be NULL */
	const char *override_xattr;

	enum union_purpose purpose;
	struct image *image;
	uint64_t image_proof; /* see struct proof */
	struct layer upper; /* its root is NULL if there is none */
	struct layer workdir;
	struct claim *upper_claim, *work_claim;
	struct work work;
	struct store_obj *index; /* tree; NULL until it exists */
	bool whole_copies;
	bool is_volatile;
	struct tree_kernel kernel;
	struct node *root;

	struct ledger_section *section;
	struct journal *journal; /* NULL without a section or an upper layer */
	struct pending_names *pending; /* tree; likewise */
	bool is_resumed, is_replaying;
	pthread_mutex_t wake_lock;

	/* Shared to follow paths in the upper layer, exclusive to take one away or to commit. */
	pthread_rwlock_t tree_lock;
	atomic_bool stuck; /* tree; a commit could neither finish nor be undone */
	atomic_bool changed;
	atomic_int lost_write; /* until a sync reports it */
	_Atomic uint64_t moves; /* tree; new names of directories and of files that borrow */
	_Atomic uint64_t commits, synced_commits;

	pthread_mutex_t lock; /* never held across I/O */
	struct table by_id, by_ino; /* lock */
	uint64_t private_ids; /* lock */
	TAILQ_HEAD(, node) files; /* lock; least recently used first */
	unsigned int file_count; /* lock */
	struct cached_object objects[OBJECT_CACHE_SIZE]; /* lock; the latest first */
	TAILQ_HEAD(, node) unsaved; /* lock; it holds them */
	unsigned int unsaved_count; /* lock */
	TAILQ_HEAD(, node) recorded; /* lock */
	unsigned int recorded_count; /* lock */
	struct mtime_queue unrestored; /* it holds their nodes */
	struct dir_caches *dir_caches; /* see dir_cache.h */
};

static inline struct unionfs *union_of(struct tree *tree)
{
	return container_of(tree, struct unionfs, tree);
}

#define autoput_node cleanup(node_put_scoped)

/* Not under tree_lock. -ESTALE if the id is not known. */
int node_get(struct unionfs *fs, uint64_t id, struct node **out);
/* The same under any lock, but the node may be dormant. */
int node_get_as_is(struct unionfs *fs, uint64_t id, struct node **out);
/* The same, for a change: also -EROFS. */
int node_get_writable(struct unionfs *fs, uint64_t id, struct node **out);
/* These two make no node: NULL if there is none. It may be dormant. */
struct node *node_find(struct unionfs *fs, uint64_t id);
struct node *node_find_copy(struct unionfs *fs, uint64_t upper_ino);
struct node *node_hold(struct node *node);
void node_put(struct node *node);

/* Not yet in the tables. With the id 0 it will get a private one. */
struct node *node_new(struct unionfs *fs, uint64_t id, mode_t mode);
/* Of such a node, or NULL. */
void node_free(struct node *node);
/* Enter a predecessor's node, and return it held. It takes @cell. */
struct node *node_inherit(struct unionfs *fs, struct node_cell *cell);
/* If it is dead and the kernel has let go of it, drop what a predecessor has counted too often. */
void node_drop_stale_counts(struct node *node);
/*
 * Enter @node, the upper layer's @upper_ino, and return it held. If that object has a node by now,
 * that one is returned in its place. NULL: the id belongs to another object. It takes @node.
 */
struct node *node_enter(struct node *node, uint64_t upper_ino);
/* Under the exclusive tree_lock: the image's object now has this copy. */
void node_set_copy(struct node *node, uint64_t upper_ino);
void node_set_dead(struct node *node, bool dead);
/* Under unionfs.lock: the journal has nothing more of it. */
void node_unrecord(struct node *node);
/* Count a lookup, and give @entry the id. Under tree_lock. */
void node_hand_out(struct node *node, struct tree_entry *entry);
void node_free_all(struct unionfs *fs);

/* A name is allocated before the change that it records, which must not fail afterwards. */
struct node_name *node_name_new(struct unionfs *fs, const char *stored);
void node_name_drop(struct node_name **name);
/* Under tree_lock. It takes @name. */
void node_add_name(struct node *node, struct node *dir, struct node_name *name);
/* False also while a lookup has entered the node but not yet named it. */
bool node_is_named(struct node *node);
/* These two under the exclusive tree_lock. */
void node_drop_name(struct node *node, const struct node *dir, const char *stored);
void node_unpark(struct node *node);
/* Whether the copy could still be reached without this name. */
bool node_has_other_path(const struct node *node, const struct node *dir, const char *stored);

/* These under tree_lock. The path of @stored in @dir; with "" that of @dir. The caller frees it. */
char *node_path(const struct node *dir, const char *stored);
int node_open(const struct node *node, struct store_obj **out);
int node_stat(struct node *node, struct attr *attr);
/* The same under no lock, for a node that has been seen to have no copy. */
int node_stat_origin(struct node *node, struct attr *attr);
/* These three take tree_lock themselves. The first is node_open(). */
int node_reach(const struct node *node, struct store_obj **out);
/* Where a copy is in the upper layer, for a message. The caller frees it. It may be NULL. */
char *node_describe(const struct node *node);
void node_log_error(const struct node *node, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
/* Turn the stored attributes of a copy into those that users see. */
void node_adjust(struct node *node, struct attr *attr);

/* @what is a set of FUSEBPF_* flags. */
void node_withdraw(const struct node *node, uint32_t what);
void node_withdraw_name(const struct node *dir, const char *name);
void node_restore_name(const struct node *dir, const char *name);
/* Whether it is worth telling the fast path about the image. */
bool node_publishes(const struct node *node);

static inline void node_put_scoped(struct node **node)
{
	node_put(*node);
}

#endif
