/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The library's state. Each table remembers what its maps hold, so that repeating a call costs no
 * system call. uthash iterates in the order of insertion, which is the order of eviction.
 *
 * Lock order: one table's or connection's lock > map.lock > slot_table.lock > drain.lock.
 * Tables and connections share no lock, so a long listing holds up nothing but other listings.
 */
#ifndef FUSEBPF_STATE_H
#define FUSEBPF_STATE_H

#include <pthread.h>
#include <stdatomic.h>

#include "bpf/maps.h"
#include "bpf/outbox.h"
#include "drain.h"
#include "facts.h"
#include "fusebpf.h"
#include "hook.h"
#include "map.h"

struct name_table {
	pthread_mutex_t lock;
	struct map short_names, long_names, complete_dirs;
	struct listing *listings; /* lock */
	size_t used; /* lock */
	_Atomic size_t limit; /* changes under lock */
};

/* A budget that only some contents draw on, with those that do, oldest first. */
struct data_pool {
	struct content *members;
	uint64_t used;
	_Atomic uint64_t limit;
};

struct data_table {
	pthread_mutex_t lock;
	struct map map, tails[TAIL_CLASSES], groups;
	struct content *contents; /* lock */
	struct data_pool inline_bytes, group_entries; /* lock */
	size_t limit; /* lock */
};

struct window_table {
	pthread_mutex_t lock;
	struct map map;
	struct known_window *windows; /* lock */
	size_t limit;
};

struct withdrawal_table {
	struct map nodes, short_names, long_names;
	atomic_long room; /* entries that no connection has taken */
};

enum slot_state {
	SLOT_FREE,
	SLOT_INHERITED, /* a predecessor's link may still have it */
	SLOT_TAKEN,
	SLOT_WAITING, /* taken and enabled, but off until the maps have been swept */
};

struct slot_table {
	pthread_mutex_t lock;
	enum slot_state states[FUSEBPF_MAX_CONNECTIONS]; /* lock */
	bool inherited_may_answer; /* lock */
	bool awaits_sweep; /* lock */
};

struct backing_ids {
	uint32_t *ids;
	size_t count, room;
};

/* Tells which backing files are a predecessor's, and not in use. */
struct legacy {
	pthread_mutex_t lock;
	uint32_t mark; /* lock: from hook_mark_backings(), or 0 if there is nothing to close */
	struct backing_ids spared; /* lock */
};

/* What all outboxes share */
struct outbox_maps {
	struct credit *credits; /* by the connection's slot */
	int rings_fd, tables_fd;
	uint32_t key_type, slot_type; /* of a table, in the object's BTF */
};

struct fusebpf {
	struct fastpath *object;
	struct hook hook;
	int manifest_fd;
	struct drain drain;
	struct map *maps; /* a list of those in the tables */
	char *pin_dir;
	uint32_t timeout;
	uint32_t flags;
	uint32_t max_entries;
	uint64_t max_inline_bytes;

	struct name_table names;
	struct fact_table dirents, nodes, xattrs;
	struct data_table data;
	struct window_table windows;
	struct withdrawal_table withdrawals;
	struct outbox_maps outboxes;

	const struct use *last_uses;
	struct connection *connections;
	struct slot_table slots;

	_Atomic uint64_t evictions, overflows;

	struct legacy legacy;
	struct fusebpf_stats inherited_stats; /* what the predecessor's programs had counted */
};

struct fusebpf_conn {
	struct fusebpf *fb;
	uint32_t slot;
	int link_fd;
	pthread_mutex_t lock;
	struct connection *record; /* lock; the program reads it at any time */
	struct withdrawn_node *nodes; /* lock */
	struct withdrawn_node *widenable; /* lock: directories whose widening would free room */
	long used; /* lock: entries taken from withdrawal_table.room */
};

struct fuse_attr attr_of(const struct stat *st);
void names_drop(struct fusebpf *fb, uint64_t first_dir, uint64_t last_dir);

/* These evict what no longer fits. */
void names_set_limit(struct fusebpf *fb, size_t limit);
void data_set_limits(struct fusebpf *fb, size_t limit, uint64_t inline_bytes);

/* Free a table's memory and leave its maps, which are about to be closed, as they are. */
void names_free(struct name_table *table);
void data_free(struct data_table *table);

/* The program must have stopped answering for @conn. */
void withdrawals_drop(struct fusebpf_conn *conn);
void windows_drop(struct fusebpf_conn *conn);

/* With a kept program: reserve the slots of old links, and let no new connection answer yet. */
void slots_inherit(struct fusebpf *fb);
/* Before the first change to inherited maps. On return no old link answers from them. */
void slots_stop_inherited(struct fusebpf *fb);
/* Once the maps have no leftovers. */
void slots_start_waiting(struct fusebpf *fb);
/* Once every old link has been adopted or ended. */
void slots_free_inherited(struct fusebpf *fb);

#endif
