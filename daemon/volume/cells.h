/* SPDX-License-Identifier: Apache-2.0 */
/* What a volume keeps in its section for a successor. STATE_VERSION covers these. */
#ifndef VOLUME_CELLS_H
#define VOLUME_CELLS_H

#include <time.h>

#include "failover/ledger.h"
#include "tree/kept_mtime.h"

/* From these a successor tells whether others have changed a file. Times are in nanoseconds. */
struct redo_marks {
	_Atomic int64_t old_mtime; /* before the first recorded write */
	_Atomic int64_t since; /* when that began */
	_Atomic int64_t latest; /* when the last one began */
	_Atomic int64_t until; /* when the last one ended, or 0 while one is in progress */
	_Atomic uint64_t version; /* of the file, after that one */
};

/* CELL_NODE */
struct vnode_cell {
	uint64_t id;
	uint64_t published_id; /* differs for the root */
	uint64_t id_base; /* of the root: the latest daemon's ids follow this one */
	uint64_t ino;
	struct timespec btime; /* tells it from a later object with its number */
	uint32_t type;
	_Atomic uint32_t epoch; /* journal records of earlier epochs are durable, and are skipped */
	_Atomic uint64_t lookups; /* raised before a reply */
	struct redo_marks marks;
	/* When this mount last moved the mtime, other than by a write. */
	_Atomic int64_t touched_at;
	struct kept_mtime mtime; /* as set since the last write, if there was one */
	/* Kept until an fsync reports it, or until the last close if a close has reported it. */
	_Atomic int32_t write_error;
	atomic_bool has_lost_lock, has_lost_writes; /* until the failover is over */
	atomic_bool was_overtaken; /* another client changed it while a write was in progress */
	atomic_bool has_unseen_opens; /* BPF may have answered some */
};

/* CELL_NAME. Of a node's several, the one with the highest @order counts. */
struct name_cell {
	uint64_t node; /* 0 for a hidden name that may be left over */
	uint64_t dir;
	uint64_t order;
	bool is_pending; /* it counts only if the store agrees */
	char name[]; /* empty if none is known */
};

/* CELL_HANDLE */
struct handle_cell {
	uint64_t id, node;
	_Atomic uint64_t range_owner; /* who last took a range lock through it */
	bool is_writable, is_direct;
	atomic_bool was_kept; /* the keeper may have a descriptor under its id */
	atomic_bool is_broken; /* it has lost a lock or a write, and gives EIO */
};

/*
 * CELL_LOCK. One owner's may overlap only while a request to change them is in flight.
 * A cell of the type F_UNLCK is about the lockset itself.
 */
struct lock_cell {
	uint64_t node, owner, handle;
	_Atomic uint64_t start, end;
	int32_t type, pid;
	bool is_flock;
	int64_t taken_at;
	uint64_t kept_id; /* of a lockset: its descriptor's with the keeper, or 0 */
	atomic_bool is_lost; /* of a lockset: a failover has lost its flock, and it has no handle */
};

#endif
