/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The view: the inodes and names that are in memory, with every record in effect.
 *
 * Whatever a pending record touches is here, and the applier changes nothing else. So the tree in
 * CephFS is right about all that is not here, even while it is being changed. Unless a comment says
 * otherwise, staged.lock guards the fields and is held for the calls.
 */
#ifndef STAGED_VIEW_H
#define STAGED_VIEW_H

#include "staged/state.h"
#include "staged/xattrs.h"

struct dir_entry {
	const char *name; /* fixed */
	struct inode *dir; /* fixed; held while there is an @inode */
	struct inode *inode; /* NULL if the name has gone, but the tree may still have it */
	LIST_ENTRY(dir_entry) alias; /* among that inode's names */
	struct name_change *change; /* the latest that is pending */
	uint64_t lost; /* the number of the regular file that a record last took from it */
};

struct inode {
	struct staged *store; /* fixed */
	struct table_link link; /* its key, the inode's number, is fixed */
	mode_t type; /* fixed */
	char *target; /* fixed */
	struct attr attr;
	struct xattrs xattrs;
	LIST_HEAD(, dir_entry) names; /* those that are known */

	unsigned int holds; /* by its users, its deltas and the entries in it */
	TAILQ_ENTRY(inode) age; /* while it has none */
	size_t idle_bytes; /* likewise */

	TAILQ_HEAD(delta_list, delta) deltas; /* oldest first */
	uint64_t died_at; /* the end of the record that took its last link, or 0 */
	struct store_obj *stored; /* of a root, and once it is found, while it has deltas */
	pthread_mutex_t write_lock; /* to make it in CephFS, and to change its size there */

	struct { /* of a directory */
		void *tree; /* of tsearch() */
		size_t count; /* of those that have an inode */
		bool is_complete; /* CephFS has no others */
		bool is_too_large; /* to be made complete */
		uint64_t evictions, misses;
	} entries;

	struct { /* of a regular file */
		uint64_t frontier; /* no state that a crash could leave has data from here on */
		uint64_t appended; /* bytes, lately and since its last fsync */
		uint64_t cuts; /* how often it has been shortened */
		uint64_t
			unlinked_at; /* the end of the record that last took a name from the layer */
		bool is_streamed; /* it has had bulk data */
		bool is_replaced; /* another file with data has taken a name of its */
		atomic_bool is_discarded; /* it is deleted, and CephFS need not have its data */
		uint64_t layout_dir; /* whose layout it gets, if it is made elsewhere */
	} data;
};

static inline uint64_t inode_number(const struct inode *inode)
{
	return inode ? inode->link.key : 0;
}

static inline bool inode_is_root(const struct inode *inode)
{
	return inode == inode->store->root || inode == inode->store->area;
}

struct inode *view_find(struct staged *store, uint64_t number);
/* A new one, held, with the number in @attr. @target has no NUL. NULL for want of memory. */
struct inode *view_add(struct staged *store, const struct attr *attr, const char *target,
		       size_t target_size);
void inode_set_attr(struct inode *inode, const struct attr *attr);
struct inode *inode_hold(struct inode *inode);
/* @inode may be NULL. It stays until the next view_trim(), unless it is dead. */
void inode_release(struct inode *inode);
/* Evict idle inodes until the store is within its share of memory for them. */
void view_trim(struct staged *store);
/* How many idle inodes that share has room for. */
uint64_t view_capacity(const struct staged *store);
void view_free(struct staged *store);

struct dir_entry *entry_find(struct inode *dir, const char *name);
/* Find it or make it, and let it lead to @inode. NULL for want of memory. */
struct dir_entry *entry_set(struct inode *dir, const char *name, struct inode *inode);
/* Its last change has been applied. */
void entry_settle(struct dir_entry *entry);

#define autorelease cleanup(inode_release_scoped)

/* Declare the variable after the guard of staged.lock. */
static inline void inode_release_scoped(struct inode **inode)
{
	inode_release(*inode);
}

#endif
