/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What a successor must know of each mount, in shared memory that the keeper holds.
 *
 * A mount has a section, and a section has cells. A cell never moves, and its owner changes it in
 * place. The daemon may die between any two stores to memory, so fill a cell before showing it, and
 * change it only by single fields, or in an order that makes sense at every step.
 */
#ifndef FAILOVER_LEDGER_H
#define FAILOVER_LEDGER_H

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

/* Of the cells, the catalogs and what the keeper holds. A successor must have the same. */
#define STATE_VERSION 7

#define LEDGER_MAX_SIZE (16ULL << 30)
/* With its header, a cell of this size fills whole pages. */
#define CELL_MAX_SIZE ((64 << 10) - 16)

enum cell_kind {
	CELL_HIDDEN,
	CELL_MOUNT,
	CELL_IMAGE,
	CELL_INFLIGHT,
	CELL_SEGMENT,
	CELL_NODE,
	CELL_NAME,
	CELL_PENDING_NAMES,
	CELL_HANDLE,
	CELL_LOCK,
	CELL_STAGED,
	CELL_RECORDS,
	CELL_BULK,
	CELL_USAGE,
	CELL_KINDS
};

struct ledger;
/* NULL stands for a mount that has no successor. Its cells are plain memory. */
struct ledger_section;

/* It takes @fd, a predecessor's ledger, or with -1 makes a new one. -EPROTO: another version. */
int ledger_open(int fd, struct ledger **out);
/* Every section is closed. */
void ledger_free(struct ledger *ledger);
int ledger_fd(const struct ledger *ledger);
/* How many daemons had it before this one. */
uint64_t ledger_generation(const struct ledger *ledger);
/* Numbers that count up from here differ from every predecessor's, and stay below 2^62. */
uint64_t ledger_first_id(const struct ledger *ledger);
/* The counter from which images get their serial numbers. */
_Atomic uint64_t *ledger_serials(struct ledger *ledger);
/* The tenant's count of mounts that may have lost changes. */
_Atomic uint64_t *ledger_losses(struct ledger *ledger);
/* Remove the inherited sections that have not been opened. */
void ledger_drop_unopened(struct ledger *ledger);
/* Give back the memory of large cells that are free. */
void ledger_trim(struct ledger *ledger);

/* An inherited section, or with the @number 0 a new one. */
int section_open(struct ledger *ledger, uint64_t number, struct ledger_section **out);
/* It removes the inherited cells that nobody has asked for. All others must have been removed. */
void section_close(struct ledger_section *section);
uint64_t section_number(const struct ledger_section *section);
/* As ledger_first_id(). */
uint64_t section_first_id(const struct ledger_section *section);
/* Whether it has inherited cells of this kind that nobody has asked for. */
bool section_has(const struct ledger_section *section, enum cell_kind kind);
/* Take the predecessor's next cell of this kind, or NULL. Only one thread may ask. */
void *section_inherit(struct ledger_section *section, enum cell_kind kind);

/* It is hidden, and zeroed unless it has the largest size. NULL for want of memory. */
void *cell_new(struct ledger_section *section, size_t size);
/* A successor gets the cells that are shown, with all that was stored in them before. */
void cell_show(void *cell, enum cell_kind kind);
void cell_hide(void *cell);
/* @cell may be NULL. */
void cell_free(struct ledger_section *section, void *cell);

#endif
