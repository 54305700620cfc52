/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A mount's log of the changes that it has acknowledged and that would die with the daemon.
 *
 * A change is made, then recorded, then acknowledged. Records say what a file came to hold, so
 * they can be redone in order whatever part of them the store has. A checkpoint seals the journal,
 * makes the changes durable, and releases what was sealed.
 */
#ifndef FAILOVER_JOURNAL_H
#define FAILOVER_JOURNAL_H

#include "failover/ledger.h"
#include "store/store.h"

/* The room that a tenant's journals share. */
struct journal_room {
	_Atomic uint64_t limit, used;
	/* Asks for checkpoints, without waiting. It is called once, until @hurried is cleared. */
	void (*hurry)(struct journal_room *room);
	atomic_bool hurried;
};

enum record_kind {
	RECORD_WRITE, /* to a volume; @length bytes follow */
	RECORD_MAP_RANGE, /* the store has the range, but the file's stored map may lack it */
};

struct record {
	uint32_t kind;
	uint32_t flags;
	uint64_t node;
	uint64_t offset, length;
	uint32_t map_epoch; /* of a union's node, before the change */
	struct timespec mtime; /* after a write */
};

struct journal;

/* It starts with the records that the section has inherited. */
int journal_new(struct ledger_section *section, struct journal_room *room, struct journal **out);
/* @journal may be NULL. */
void journal_free(struct journal *journal);

/* -ENOBUFS: there is no room, so make the change durable with a checkpoint. */
int journal_add(struct journal *journal, const struct record *record, const void *bytes);
/* It is past every record so far. */
uint64_t journal_position(struct journal *journal);
/* Whether about half of the room is taken. */
bool journal_is_crowded(const struct journal *journal);
void journal_hurry(struct journal *journal);

/* Returns the position to release, or 0 if there is no record. */
uint64_t journal_seal(struct journal *journal);
void journal_release(struct journal *journal, uint64_t position);

/* Before any other use. Each record that has not been released, in order, until a visit fails. */
typedef int journal_visit_t(void *context, const struct record *record, const void *bytes);
int journal_replay(struct journal *journal, journal_visit_t *visit, void *context);

#endif
