/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A mount's state.
 *
 * Lock order: node.copy_lock > unionfs.tree_lock > node.share_lock > node.map_lock > unionfs.lock.
 * Nobody waits for a second copy_lock. unionfs.wake_lock and node.journal.lock follow tree_lock.
 */
#ifndef UNION_FS_H
#define UNION_FS_H

#include <sys/queue.h>

#include "base/table.h"
#include "union/object_cache.h"
#include "union/union.h"
#include "union/usage.h"
#include "union/work.h"

struct unionfs {
	struct tree tree;
	const struct idmap *ids; /* these two are for idmap/ alone, and may be NULL */
	const char *override_xattr;

	enum union_purpose purpose;
	struct image *image;
	uint64_t image_proof; /* see struct proof */
	struct layer upper; /* its root is NULL if there is none */
	struct layer claimed, workdir; /* the first is @upper without the staged store */
	struct staged *staged; /* NULL unless the upper layer is reached through one */
	int log_err; /* with which that would have refused the log, but for a repair */
	struct { /* see struct union_setup */
		bool (*gives_way)(void *context);
		void (*closing)(void *context);
		void *context;
	} hooks;
	struct claim *upper_claim, *work_claim;
	struct work work;
	struct store_obj *index; /* tree; NULL until it exists */
	bool whole_copies;
	bool is_volatile;
	bool bpf_reads_copies; /* BPF may read the files of the upper layer */
	struct tree_kernel kernel;
	struct node *root;
	struct usage usage;

	struct ledger_section *section;
	struct journal *journal; /* NULL without a section or a local upper layer */
	struct pending_names *pending; /* tree; NULL without a section or an upper layer */
	bool is_resumed;
	pthread_mutex_t wake_lock;

	/* Shared to follow paths in the upper layer, exclusive to take one away or to commit. */
	pthread_rwlock_t tree_lock;
	atomic_bool stuck; /* tree; a commit could neither finish nor be undone */
	atomic_bool changed;
	atomic_bool has_posts; /* or has had, so a node may have a posted ctime */
	atomic_bool is_busy; /* a request has come since the last union_join() */
	_Atomic uint64_t mirror_charge; /* see blocks/mirror.c */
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
	uint64_t *small_ids; /* lock; see blocks/small.h */
	size_t small_count; /* lock */
	struct join_watch *watches; /* lock; see blocks/join.c */
	TAILQ_HEAD(, node) recorded; /* lock */
	unsigned int recorded_count; /* lock */

	struct dir_caches { /* see dir_cache.h */
		pthread_mutex_t lock; /* never held across I/O */
		struct table by_dir;
		TAILQ_HEAD(, dir_cache) by_age; /* least recently used first */
		size_t weight;
	} dir_caches;
};

static inline struct unionfs *union_of(struct tree *tree)
{
	return container_of(tree, struct unionfs, tree);
}

#endif
