// SPDX-License-Identifier: Apache-2.0
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "check.h"
#include "failover/journal.h"

#define SEGMENT_BYTES (64UL << 10)

static unsigned int hurries;

static void count_hurry(struct journal_room *room)
{
	(void)room;
	hurries++;
}

/* As a successor finds it: nothing has been put in order. */
static struct ledger *succeed(struct ledger *ledger)
{
	struct ledger *next;

	assert_ok(ledger_open(dup(ledger_fd(ledger)), &next));
	return next;
}

static uint64_t *add_cell(struct ledger_section *section, uint64_t value, size_t size)
{
	uint64_t *cell = cell_new(section, size);

	assert_non_null(cell);
	*cell = value;
	cell_show(cell, CELL_NODE);
	return cell;
}

static void a_successor_gets_the_cells_that_are_shown_by_section(void **state)
{
	struct ledger_section *first, *second, *inherited;
	struct ledger *ledger, *next;
	uint64_t *cell, sum = 0;

	(void)state;
	assert_ok(ledger_open(-1, &ledger));
	assert_ok(section_open(ledger, 0, &first));
	assert_ok(section_open(ledger, 0, &second));
	for (uint64_t i = 1; i <= 1000; i++)
		add_cell(first, i, 8 + i * 7);
	cell_hide(add_cell(first, 1 << 20, 8));
	cell_free(first, add_cell(first, 1 << 21, 8));
	add_cell(second, 1 << 22, 8);

	next = succeed(ledger);
	assert_true(ledger_first_id(next) > 0);
	assert_ok(section_open(next, section_number(first), &inherited));
	assert_null(section_inherit(inherited, CELL_NAME));
	while ((cell = section_inherit(inherited, CELL_NODE)))
		sum += *cell;
	assert_int_equal(sum, 1000 * 1001 / 2);

	section_close(inherited);
	section_close(first);
	section_close(second);
	ledger_free(next);
	ledger_free(ledger);
}

static void freed_cells_are_used_again(void **state)
{
	struct ledger *ledger;
	struct ledger_section *section;
	off_t size;

	(void)state;
	assert_ok(ledger_open(-1, &ledger));
	assert_ok(section_open(ledger, 0, &section));
	size = lseek(ledger_fd(ledger), 0, SEEK_END);
	for (int i = 0; i < 100000; i++)
		cell_free(section, add_cell(section, i, 8 + i % 300));
	assert_int_equal(lseek(ledger_fd(ledger), 0, SEEK_END), size);
	assert_null(cell_new(section, CELL_MAX_SIZE + 1));
	section_close(section);
	ledger_free(ledger);
}

static void another_version_is_refused(void **state)
{
	const uint64_t version = STATE_VERSION + 1;
	struct ledger *ledger, *next;

	(void)state;
	assert_ok(ledger_open(-1, &ledger));
	assert_int_equal(pwrite(ledger_fd(ledger), &version, sizeof(version), 0), sizeof(version));
	assert_int_equal(ledger_open(dup(ledger_fd(ledger)), &next), -EPROTO);
	ledger_free(ledger);
}

static char files[3][4 * SEGMENT_BYTES];

static int redo(void *context, const struct record *record, const void *bytes)
{
	(void)context;
	memcpy(files[record->node] + record->offset, bytes, record->length);
	return 0;
}

static int add_write(struct journal *journal, uint64_t node, char byte, uint64_t offset,
		     uint64_t length)
{
	static char bytes[sizeof(*files)];
	const struct record record = { RECORD_WRITE, .node = node, offset, .length = length };

	return journal_add(journal, &record, memset(bytes, byte, length));
}

static size_t count_of(const char *file, char byte)
{
	size_t count = 0;

	for (size_t i = 0; i < sizeof(*files); i++)
		count += file[i] == byte;
	return count;
}

static void a_replay_has_what_is_not_released_in_order(void **state)
{
	struct journal_room room = { 1 << 20, .hurry = count_hurry };
	struct journal *journal, *inherited;
	struct ledger_section *section, *next_section;
	struct ledger *ledger, *next;
	uint64_t position;

	(void)state;
	assert_ok(ledger_open(-1, &ledger));
	assert_ok(section_open(ledger, 0, &section));
	assert_ok(journal_new(section, &room, &journal));
	assert_ok(add_write(journal, 0, 'r', 0, 100));
	position = journal_seal(journal);
	assert_ok(add_write(journal, 1, 'a', 3, 3 * SEGMENT_BYTES));
	journal_release(journal, position);
	assert_ok(add_write(journal, 1, 'b', 10, 5));
	assert_ok(add_write(journal, 2, 't', 200, 7));

	next = succeed(ledger);
	assert_ok(section_open(next, section_number(section), &next_section));
	assert_ok(journal_new(next_section, &room, &inherited));
	assert_ok(journal_replay(inherited, redo, NULL));
	assert_int_equal(count_of(files[0], 'r'), 0);
	assert_int_equal(count_of(files[1], 'a'), 3 * SEGMENT_BYTES - 5);
	assert_int_equal(count_of(files[1], 'b'), 5);
	assert_int_equal(count_of(files[2], 't'), 7);

	journal_free(inherited);
	journal_free(journal);
	section_close(next_section);
	section_close(section);
	ledger_free(next);
	ledger_free(ledger);
}

static void a_journal_keeps_within_its_room_and_asks_for_a_checkpoint_once(void **state)
{
	struct journal_room room = { 4 * SEGMENT_BYTES, .hurry = count_hurry };
	struct journal *journal;
	int added = 0;

	(void)state;
	hurries = 0;
	assert_ok(journal_new(NULL, &room, &journal));
	while (added < 1000 && !add_write(journal, 0, 'x', 0, 4096))
		added++;
	assert_in_range(added, 56, 64);
	assert_int_equal(add_write(journal, 0, 'x', 0, 4096), -ENOBUFS);
	assert_int_equal(hurries, 1);
	journal_release(journal, journal_seal(journal));
	assert_int_equal(room.used, 0);
	assert_ok(add_write(journal, 0, 'x', 0, 4096));
	journal_free(journal);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_successor_gets_the_cells_that_are_shown_by_section),
		cmocka_unit_test(freed_cells_are_used_again),
		cmocka_unit_test(another_version_is_refused),
		cmocka_unit_test(a_replay_has_what_is_not_released_in_order),
		cmocka_unit_test(a_journal_keeps_within_its_room_and_asks_for_a_checkpoint_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
