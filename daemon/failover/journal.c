// SPDX-License-Identifier: Apache-2.0
#include "failover/journal.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "base/array.h"

/* A position is a segment's number above an offset in it. */
#define OFFSET_BITS 16
#define ALIGN 8

struct segment {
	uint64_t number;
	_Atomic uint64_t used; /* a record counts once this covers it */
	char bytes[CELL_MAX_SIZE - 2 * sizeof(uint64_t)];
};

struct journal {
	struct ledger_section *section;
	struct journal_room *room;
	pthread_mutex_t lock;
	struct segment **segments; /* lock; oldest first */
	size_t count; /* lock */
	uint64_t next_number; /* lock */
	bool sealed; /* lock; the last segment takes no more */
};

static int compare_segments(const void *first, const void *second)
{
	const struct segment *const *a = first, *const *b = second;

	return ((*a)->number > (*b)->number) - ((*a)->number < (*b)->number);
}

static int enlist(struct journal *journal, struct segment *segment)
{
	struct segment **slot = array_push(&journal->segments, &journal->count);

	if (!slot) {
		cell_free(journal->section, segment);
		return -ENOMEM;
	}
	*slot = segment;
	journal->room->used += sizeof(*segment);
	journal->next_number = MAX(journal->next_number, segment->number + 1);
	return 0;
}

int journal_new(struct ledger_section *section, struct journal_room *room, struct journal **out)
{
	struct journal *journal = malloc(sizeof(*journal));

	if (!journal)
		return -ENOMEM;
	*journal = (struct journal){ section, room, PTHREAD_MUTEX_INITIALIZER, .next_number = 1,
				     .sealed = true };
	for (struct segment *segment; (segment = section_inherit(section, CELL_SEGMENT));) {
		if (enlist(journal, segment)) {
			journal_free(journal);
			return -ENOMEM;
		}
	}
	if (journal->count)
		qsort(journal->segments, journal->count, sizeof(struct segment *),
		      compare_segments);
	*out = journal;
	return 0;
}

void journal_free(struct journal *journal)
{
	if (!journal)
		return;
	journal_release(journal, UINT64_MAX);
	free(journal->segments);
	free(journal);
}

static size_t size_of(const struct record *record)
{
	return sizeof(*record) +
	       (record->kind == RECORD_WRITE ? roundup(record->length, ALIGN) : 0);
}

/* Under journal.lock. A segment with room for more than a record's head, or NULL. */
static struct segment *open_segment(struct journal *journal)
{
	struct segment *segment = journal->sealed ? NULL : journal->segments[journal->count - 1];

	if (segment && segment->used + sizeof(struct record) < sizeof(segment->bytes))
		return segment;
	if (journal->room->used + sizeof(*segment) > journal->room->limit)
		return NULL;
	segment = cell_new(journal->section, sizeof(*segment));
	if (!segment)
		return NULL;
	segment->number = journal->next_number;
	segment->used = 0;
	cell_show(segment, CELL_SEGMENT);
	if (enlist(journal, segment))
		return NULL;
	journal->sealed = false;
	return segment;
}

/* A write is split where a segment ends. */
static int append(struct journal *journal, struct record piece, const char *bytes)
{
	uint64_t left = piece.kind == RECORD_WRITE ? piece.length : 0;

	guard(&journal->lock);
	do {
		struct segment *segment = open_segment(journal);
		char *at;

		if (!segment)
			return -ENOBUFS;
		at = segment->bytes + segment->used;
		if (left) {
			piece.length =
				MIN(left, sizeof(segment->bytes) - segment->used - sizeof(piece));
			memcpy(at + sizeof(piece), bytes, piece.length);
			bytes += piece.length;
			left -= piece.length;
		}
		memcpy(at, &piece, sizeof(piece));
		segment->used += size_of(&piece);
		piece.offset += piece.length;
	} while (left);
	return 0;
}

int journal_add(struct journal *journal, const struct record *record, const void *bytes)
{
	int err = append(journal, *record, bytes);

	if (journal_is_crowded(journal))
		journal_hurry(journal);
	return err;
}

bool journal_is_crowded(const struct journal *journal)
{
	return journal->room->used + sizeof(struct segment) > journal->room->limit / 2;
}

void journal_hurry(struct journal *journal)
{
	if (!journal->room->hurried && !atomic_exchange(&journal->room->hurried, true))
		journal->room->hurry(journal->room);
}

uint64_t journal_position(struct journal *journal)
{
	const struct segment *last;

	guard(&journal->lock);
	if (journal->sealed)
		return journal->next_number << OFFSET_BITS;
	last = journal->segments[journal->count - 1];
	return last->number << OFFSET_BITS | last->used;
}

uint64_t journal_seal(struct journal *journal)
{
	guard(&journal->lock);
	journal->sealed = true;
	return journal->count ? journal->next_number << OFFSET_BITS : 0;
}

/* The oldest go first, so that a successor never redoes a record without those after it. */
void journal_release(struct journal *journal, uint64_t position)
{
	size_t gone = 0;

	guard(&journal->lock);
	while (gone < journal->count && journal->segments[gone]->number < position >> OFFSET_BITS)
		cell_free(journal->section, journal->segments[gone++]);
	if (!gone)
		return;
	journal->count -= gone;
	memmove(journal->segments, journal->segments + gone,
		journal->count * sizeof(struct segment *));
	journal->room->used -= gone * sizeof(struct segment);
}

int journal_replay(struct journal *journal, journal_visit_t *visit, void *context)
{
	int err = 0;

	for (size_t i = 0; !err && i < journal->count; i++) {
		const struct segment *segment = journal->segments[i];

		for (uint64_t offset = 0; !err && offset < segment->used;) {
			const struct record *record =
				(const struct record *)(segment->bytes + offset);

			offset += size_of(record);
			err = visit(context, record, record + 1);
		}
	}
	return err;
}
