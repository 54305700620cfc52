/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The objects that a mount knows.
 *
 * An object of the image has its image id for as long as the mount lasts, also once it is copied
 * up. BPF hands those ids out unseen, so their lookups are not counted: the node of an untouched
 * object exists only while it is in use, and that of a changed one until it is deleted and the
 * kernel has let go of it. Other objects get private ids, which are counted as usual.
 */
#ifndef UNION_NODE_H
#define UNION_NODE_H

#include "union/node_name.h"
#include "union/node_state.h"

/* What every directory of the upper layer shows, in bytes. */
#define NODE_DIR_SIZE 4096

/*
 * What a successor cannot learn of a node from the layers. Counts go up before a reply and down
 * after one, so a daemon's death can only leave them too high.
 */
struct node_cell {
	uint64_t id, ino;
	uint64_t lower; /* an image id, or 0 */
	_Atomic uint64_t upper_ino; /* 0 without a copy */
	uint64_t lookups; /* lock */
	uint64_t ctime_ns; /* lock; of its copy, or 0. See ctime.h. */
	_Atomic uint64_t posted_ctime_ns; /* if its last change was a post, or else 0 */
	uint32_t type;
	_Atomic enum node_sharing sharing; /* share_lock */
	/* share_lock. Each holds the node. */
	_Atomic uint32_t shared_opens, plain_opens;
	int32_t backing_id; /* share_lock; while it has shared_opens */
	_Atomic uint32_t writers; /* each holds the node */
	_Atomic int32_t lost_write;
	/* An error that only this daemon would report. A successor takes it for a lost write. */
	_Atomic int32_t owed_error;
	_Atomic uint64_t last_writer; /* see fsync.c */
	uint64_t last_affected; /* copy_lock; the writers up to this one must hear of @last_loss */
	int32_t last_loss; /* copy_lock */
	_Atomic uint32_t map_epoch; /* counts the failed syncs that took blocks from its map */
	atomic_bool map_is_behind; /* and the journal no longer has what it lacks */
	atomic_bool dead;
	atomic_bool awaits_completion; /* see blocks/small.h */
	atomic_bool has_lost_data; /* so reading it fails, until it is emptied */
	atomic_bool may_be_mapped; /* for writing, by passthrough */
	struct usage_account usage;
};

/*
 * The copy in the upper layer is reached through the index, or else the work area, or else its
 * first name. A field tagged "tree" changes only under the exclusive tree_lock. One tagged "map"
 * changes under both copy_lock and map_lock, so either is enough to read it. Plain "lock" is
 * unionfs.lock.
 */
struct node {
	struct unionfs *fs;
	struct node_cell *cell;
	uint64_t id;
	uint64_t ino; /* as users see it */
	mode_t type;
	bool inherited; /* from a predecessor */
	/* What it is a copy of, merges with or takes its bytes from. */
	const struct image_entry *lower;
	struct table_link by_id, by_ino; /* lock; the second by its number in the upper layer */
	unsigned int refs; /* lock */

	_Atomic enum node_life life; /* lock; and tree, except to become forgotten */
	_Atomic enum node_copy copy; /* tree; but wake_lock to leave COPY_DORMANT */
	struct node_name *names; /* tree, but lookups append under lock; not all of them */
	work_name parked; /* tree; its link in the work area, or 0 */
	char *indexed; /* tree; its name in the index */
	uint32_t lower_links; /* tree */
	atomic_bool names_linked; /* index_link_known_names() has run */
	atomic_uint subdirs; /* of a directory that merges */
	struct name_filter *_Atomic name_filter; /* likewise; it may be NULL */

	pthread_mutex_t copy_lock;
	pthread_mutex_t map_lock; /* never held across I/O */
	_Atomic enum node_data data; /* map */
	_Atomic uint64_t borrowed_size; /* map; no byte from here on is @lower's */
	struct blocks *blocks; /* map; only in DATA_MAP_LOADED */

	struct { /* map_lock; see blocks/windows.h */
		uint64_t end; /* BPF has none from here on */
		_Atomic uint64_t file_size; /* as its last window may have it, or 0 */
		uint64_t object; /* of the copy's data id, or 0 until it needs one */
		struct mirror *mirror; /* only while its file is open */
		uint64_t changes; /* map; to the bytes that a mirror might have */
	} windows;

	pthread_mutex_t share_lock; /* never held across I/O */
	struct cache_pin *pin; /* share_lock; while it has shared_opens */

	struct { /* copy_lock; those of its copy */
		enum node_anchor anchor;
		bool has_origin;
		atomic_bool origin_changed; /* @lower looks the same, but is not proved to be */
		bool holds_mtime; /* also lock to change; @mtime overrides the stored one */
		struct timespec mtime;
	} markers;

	struct { /* of its block map; see blocks/unsaved.c */
		atomic_bool is_due; /* lock, and copy_lock to change */
		TAILQ_ENTRY(node) link; /* lock; while it is due */
		atomic_int error; /* copy_lock; of the last attempt in the background */
	} save;

	struct {
		enum node_file state; /* lock */
		struct store_file *open; /* lock; fixed while it has users */
		TAILQ_ENTRY(node) age; /* lock; in FILE_CACHED */
		unsigned int users; /* lock */
		atomic_bool written; /* since the last fsync */
		atomic_bool marks_synced; /* so fdatasync may leave out its xattrs */
		uint64_t *told; /* copy_lock; the writers that have heard of the last loss */
		size_t told_count; /* copy_lock */
	} file;

	struct { /* see recover/redo.c */
		pthread_mutex_t lock;
		uint64_t end; /* unionfs.lock; a position past its records, or 0 */
		TAILQ_ENTRY(node) link; /* unionfs.lock; while it has one */
	} journal;
};

/* Nodes that are held, to be worked on once the lock under which they were found is released. */
struct node_list {
	struct node **items;
	size_t count;
};

#define autoput_node cleanup(node_put_scoped)
#define autoput_nodes cleanup(node_list_free)

/* Not under tree_lock. -ESTALE if the id is not known. */
int node_get(struct unionfs *fs, uint64_t id, struct node **out);
/* As node_get(), but under any lock, and the node may be dormant. */
int node_get_as_is(struct unionfs *fs, uint64_t id, struct node **out);
/* As node_get(), for a change: also -EROFS. */
int node_get_writable(struct unionfs *fs, uint64_t id, struct node **out);
/* These two make no node: NULL if there is none. It may be dormant. */
struct node *node_find(struct unionfs *fs, uint64_t id);
struct node *node_find_copy(struct unionfs *fs, uint64_t upper_ino);
struct node *node_hold(struct node *node);
void node_put(struct node *node);
/* Under unionfs.lock. */
int node_list_add(struct node_list *list, struct node *node);
void node_list_free(struct node_list *list);

/* Returns the first of @count private ids, which no other node will get. */
uint64_t node_reserve_ids(struct unionfs *fs, uint64_t count);
/* Not yet in the tables. With the id 0 it will get a private one. */
struct node *node_new(struct unionfs *fs, uint64_t id, mode_t mode);
/* Of a node that is not in the tables, or NULL. */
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
/* These two under the exclusive tree_lock. The image's object now has this copy. */
void node_attach_copy(struct node *node, uint64_t upper_ino, enum node_copy copy);
void node_set_dead(struct node *node, bool dead);
/* Whether it differs from what the image, and so the fast path, would say of its id. */
bool node_is_changed(const struct node *node);
/* Under unionfs.lock: the journal has nothing more of it. */
void node_unrecord(struct node *node);
/* Count a lookup, and give @entry the id. Under tree_lock. */
void node_hand_out(struct node *node, struct tree_entry *entry);
void node_free_all(struct unionfs *fs);

/* locate.c. These under tree_lock. */
int node_open(const struct node *node, struct store_obj **out);
int node_stat(struct node *node, struct attr *attr);
/* The same under no lock, for a node that has been seen to have no copy. */
int node_stat_origin(struct node *node, struct attr *attr);
/* These three take tree_lock themselves. The first calls node_open(). */
int node_reach(const struct node *node, struct store_obj **out);
/* Where a copy is in the upper layer, for a message. The caller frees it. It may be NULL. */
char *node_describe(const struct node *node);
void node_log_error(const struct node *node, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
/* Turn the stored attributes of a copy into those that users see. */
void node_adjust(struct node *node, struct attr *attr);

/* Stop the fast path from answering for the image. @what is a set of FUSEBPF_* flags. */
void node_withdraw(const struct node *node, uint32_t what);
void node_withdraw_name(const struct node *dir, const char *name);
void node_restore_name(const struct node *dir, const char *name);
/* Whether it is worth telling the fast path about the image. */
bool node_publishes(const struct node *node);

static inline bool node_is_dead(const struct node *node)
{
	return node->life != LIFE_LIVE;
}

static inline bool node_has_copy(const struct node *node)
{
	return node->copy != COPY_NONE;
}

static inline bool node_borrows(const struct node *node)
{
	return node->data >= DATA_IMAGE;
}

static inline bool node_is_partial(const struct node *node)
{
	return node->data >= DATA_MAP_UNREAD;
}

static inline void node_put_scoped(struct node **node)
{
	node_put(*node);
}

#endif
