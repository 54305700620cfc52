/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The staged store, which stands between a union and an upper layer in CephFS.
 *
 * A change is done once it is a record in this host's memory. The records are shipped to a log in
 * the work area within a second and at every sync, and are applied to the layer's tree later.
 * Through store.h it shows that tree with all of the records in effect.
 *
 * Every change keeps its place in one order, so a lost host leaves a state that the store was in.
 * store_fsync(), store_sync_dir() and store_sync_all() each ship all records so far, and nothing
 * more. An object must have a name for as long as it is changed, and that name must have been
 * walked to or made through this store while the object was held.
 */
#ifndef STAGED_STAGED_H
#define STAGED_STAGED_H

#include "failover/ledger.h"
#include "layer/layer.h"
#include "store/room.h"

/* The log's directory in the work area. The store does not show it. */
#define STAGED_LOG_DIR "log"
/*
 * An inode that is on its way to a name waits there, under this and its number in hex. If a repair
 * gives up the records that would have placed it, it is left in the work area under that name.
 */
#define STAGED_HELD_PREFIX "i"

/* What a tenant's staged stores share. It starts zeroed, but for its limit. */
struct staged_room {
	_Atomic uint64_t limit; /* bytes of memory for all backlogs; it may change at any time */
	_Atomic uint64_t used; /* of that */
	atomic_uint stores;
	atomic_uint workers; /* threads that help to apply records */
	_Atomic uint64_t idle_bytes; /* of inodes that are kept only to save asking Ceph again */
};

struct staged_setup {
	const struct layer *upper; /* in CephFS, native and claimed; it must outlive the store */
	struct store_obj *area; /* the work area, in CephFS */
	struct ledger_section *section; /* a successor finds its predecessor's records here */
	struct staged_room *room;
	bool cuts_damage; /* for a repair: give up what a damaged or missing log no longer has */
};

/* The changes that the tree in CephFS does not have yet. */
struct staged_backlog {
	uint64_t bytes; /* of memory, as the limit counts them */
	uint64_t unshipped_bytes; /* of records that only this host has */
	uint64_t age_ms, unshipped_age_ms; /* of the oldest change of either kind, or 0 */
	uint64_t progress; /* it grows whenever a step of shipping or applying succeeds */
	bool slows_changes; /* it is nearly full */
	struct error obstacle; /* why the last attempt at either failed, or empty */
};

struct staged;

/*
 * It takes over whatever log the layer has, and does not wait until that is applied.
 * -EBADMSG: the log is damaged. -ENOENT: the layer has a log, but not in this work area.
 * -EEXIST: the work area has another layer's.
 */
int staged_open(const struct staged_setup *setup, struct staged **out, struct error *error);
/* The upper layer's root and the work area, each held. */
struct store_obj *staged_root(struct staged *store);
struct store_obj *staged_area(struct staged *store);

/*
 * Wait until the backlog has room for one more operation. Its user calls this with no lock held,
 * since the store itself holds up only large writes: the steps of an operation, and those that undo
 * it, must go through. -ENOSPC: it is full and cannot be applied, though an operation that
 * @may_free space gets further. @store may be NULL.
 */
int staged_pace(struct staged *store, bool may_free);
/* Bring a directory's entries into memory, unless there are too many. It is quick a second time. */
void staged_load_dir(struct store_obj *dir);
/* False if they are not in memory. */
bool staged_count_names(struct store_obj *dir, uint64_t *count);

/* It never waits for Ceph. There is none while the backlog slows changes, or is stuck. */
struct store_room staged_get_room(struct staged *store);
/* Returns the first of @count numbers for new inodes, without LAYER_INO_STAGED. */
uint64_t staged_reserve_numbers(struct staged *store, uint64_t count);
/*
 * While a promise @is_made, the calling thread's changes pass every limit on space. The next inode
 * that it makes gets @number, unless that is 0.
 */
void staged_set_promise(bool is_made, uint64_t number);

/*
 * CephFS takes the time at which a change is applied for its ctime. So a ctime would jump when its
 * inode leaves memory, and tar would take that for a change. The store's user can keep the true one
 * for the inodes that it has shown. Both are called on any thread, with no lock of the store's held.
 */
struct staged_ctimes {
	/* A batch has been applied, which left the inode with this ctime. Later ones may be pending. */
	void (*keep)(void *context, uint64_t ino, struct timespec ctime);
	/* An inode is read from CephFS. It leaves @ctime alone if it has kept none. */
	void (*recall)(void *context, uint64_t ino, struct timespec *ctime);
	void *context;
};

/*
 * With NULL it waits for the calls in progress, and makes no more. False: a batch was applied while
 * nobody listened, so what a predecessor has kept may be too old.
 */
bool staged_keep_ctimes(struct staged *store, const struct staged_ctimes *ctimes);

/*
 * Wait until the tree has every change so far. Unless more have come, the layer is then a plain one
 * of format version 1. @gives_way, unless NULL, is asked every few milliseconds, on this thread and
 * also while the cluster is down. If it says yes, the result is -EINTR.
 */
int staged_drain(struct staged *store, bool (*gives_way)(void *context), void *context,
		 struct error *error);
/* It never waits for Ceph. */
struct staged_backlog staged_backlog(struct staged *store);
/*
 * Ship what is left, and leave it in the log for the layer's next owner. A drained store removes
 * its log. None of its objects may be held. @store may be NULL.
 */
int staged_close(struct staged *store);

#endif
