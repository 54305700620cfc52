// SPDX-License-Identifier: Apache-2.0
#include <sys/param.h>

#include "check.h"
#include "layer/blockmap.h"

#define UNIT BLOCKMAP_UNIT_BLOCKS
#define BLOCKS (200 * UNIT + 5)

static void check_runs(const struct blockmap *map, const bool *held)
{
	for (uint64_t at = 0, end; at < BLOCKS; at = end) {
		bool in_set;

		end = blockmap_run(map, at, BLOCKS, &in_set);
		assert_in_range(end, at + 1, BLOCKS);
		assert_null(memchr(held + at, !in_set, end - at));
		assert_true(end == BLOCKS || held[end] != in_set);
	}
}

/* Through the text form, in pieces. Returns its length. */
static uint64_t copy(const struct blockmap *from, struct blockmap *to)
{
	uint64_t unit = 0, total = 0;
	char text[200];

	for (size_t length; (length = blockmap_format(from, &unit, text, sizeof(text)));) {
		for (char *line = text, *end; line < text + length; line = end + 1) {
			end = memchr(line, '\n', text + length - line);
			assert_non_null(end);
			assert_ok(blockmap_parse(to, line, end - line));
		}
		total += length;
	}
	assert_in_range(total, 0, blockmap_text_bound(from));
	return total;
}

TEST(random_ranges_match_an_array)
{
	static const int longest[] = { 1, 1, 5, UNIT, 3 * UNIT };
	unsigned short seed[3] = { 1, 2, 3 };
	struct blockmap map, again;
	static bool held[BLOCKS];

	assert_ok(blockmap_init(&map, BLOCKS));
	assert_ok(blockmap_init(&again, BLOCKS));
	for (int round = 0; round < 3000; round++) {
		uint64_t first = nrand48(seed) % BLOCKS;
		uint64_t end = first + 1 + nrand48(seed) % longest[round % ARRAY_SIZE(longest)];

		end = MIN(end, BLOCKS);
		assert_ok(blockmap_add(&map, first, end));
		memset(held + first, true, end - first);
		if (round % 20)
			continue;
		check_runs(&map, held);
		blockmap_clear(&again);
		copy(&map, &again);
		check_runs(&again, held);
	}
	blockmap_destroy(&map);
	blockmap_destroy(&again);
}

TEST(a_terabyte_written_block_by_block_collapses)
{
	const uint64_t blocks = (1ULL << 40) / BLOCKMAP_BLOCK_SIZE, units = blocks / UNIT;
	char text[2 * BLOCKMAP_ITEM_MAX];
	struct blockmap map;
	uint64_t unit = 0;

	assert_ok(blockmap_init(&map, blocks));
	/* An odd stride reaches each unit once. */
	for (uint64_t i = 0; i < units; i++)
		assert_ok(blockmap_add(&map, i * 1000003 % units * UNIT,
				       i * 1000003 % units * UNIT + 1));
	assert_int_equal(blockmap_text_bound(&map), units * BLOCKMAP_ITEM_MAX);
	for (uint64_t i = 0; i < units; i++)
		assert_ok(blockmap_add(&map, i * UNIT + 1, (i + 1) * UNIT));
	assert_int_equal(blockmap_format(&map, &unit, text, sizeof(text)), strlen("0-2097151\n"));
	assert_string_equal(text, "0-2097151\n");
	blockmap_destroy(&map);
}

TEST(malformed_items_are_refused)
{
	static const char *const lines[] = {
		"",	"1",	"1-",	      "-1",
		"2-1",	"1-2 ", "1-33554432", "99999999999999999999-1",
		"1:ff", "1+2",	" 1-2",	      "1:0000000000000000000000000000000G",
	};
	struct blockmap map;

	assert_ok(blockmap_init(&map, BLOCKS));
	for (ROWS(lines))
		check_int(*row, blockmap_parse(&map, *row, strlen(*row)), -EBADMSG);
	assert_int_equal(blockmap_text_bound(&map), 0);
	blockmap_destroy(&map);
}

TEST(ranges_may_not_repeat_without_end)
{
	struct blockmap map;

	assert_ok(blockmap_init(&map, BLOCKS));
	for (int i = 0; i < 3; i++)
		assert_int_equal(blockmap_parse(&map, BYTES("0-9999")), i < 2 ? 0 : -EBADMSG);
	blockmap_destroy(&map);
}

int main(void)
{
	const struct CMUnitTest table[] = {
		cmocka_unit_test(random_ranges_match_an_array),
		cmocka_unit_test(a_terabyte_written_block_by_block_collapses),
		cmocka_unit_test(malformed_items_are_refused),
		cmocka_unit_test(ranges_may_not_repeat_without_end),
	};

	return cmocka_run_group_tests(table, NULL, NULL);
}
