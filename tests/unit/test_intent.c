// SPDX-License-Identifier: Apache-2.0
#include "check.h"
#include "layer/intent.h"

#define STEP(head, path, to) head "\0" path "\0" to "\0"
#define RECORD(steps) "7\0" steps "end\0"

static const struct intent sample = {
	.upper_ino = 7,
	.steps = { { STEP_MOVE, 12, 0, "u/a b/end", "w/1f" },
		   { STEP_LINKS, 3, 0, "u/index/f", "" },
		   { STEP_MTIME, -1, 5, "u", "" } },
	.count = 3,
};
static const char sample_text[] = RECORD(STEP("M12.000000000", "u/a b/end", "w/1f") STEP(
	"L3.000000000", "u/index/f", "") STEP("T-1.000000005", "u", ""));

TEST(a_record_is_written_and_read_as_specified)
{
	autofree char *text = NULL;
	struct intent intent;

	assert_int_equal(intent_format(&sample, &text), sizeof(sample_text) - 1);
	assert_memory_equal(text, sample_text, sizeof(sample_text) - 1);
	assert_ok(intent_parse(BYTES(sample_text), &intent));
	assert_int_equal(intent.upper_ino, sample.upper_ino);
	assert_int_equal(intent.count, sample.count);
	for (size_t i = 0; i < sample.count; i++) {
		assert_int_equal(intent.steps[i].kind, sample.steps[i].kind);
		assert_int_equal(intent.steps[i].number, sample.steps[i].number);
		assert_int_equal(intent.steps[i].nanoseconds, sample.steps[i].nanoseconds);
		assert_string_equal(intent.steps[i].path, sample.steps[i].path);
		assert_string_equal(intent.steps[i].to, sample.steps[i].to);
	}
}

TEST(a_record_cut_at_any_byte_is_known_to_be_unfinished)
{
	struct intent intent;

	for (size_t length = 0; length < sizeof(sample_text) - 1; length++) {
		/* A copy of the exact size, so that a sanitizer sees a read past it. */
		autofree char *text = malloc(length ?: 1);

		memcpy(text, sample_text, length);
		assert_int_equal(intent_parse(text, length, &intent), -ENODATA);
	}
}

#define TWICE(steps) steps steps
#define ONE_STEP STEP("T1.0", "u", "")

TEST(a_damaged_record_is_refused)
{
	static const struct {
		const char *label, *text;
		size_t length;
		int err;
	} rows[] = {
		{ "most steps", BYTES(RECORD(TWICE(TWICE(TWICE(ONE_STEP))))), 0 },
		{ "more steps", BYTES(RECORD(TWICE(TWICE(TWICE(ONE_STEP))) ONE_STEP)), -EIO },
		{ "no root", BYTES("\0end\0"), -EIO },
		{ "bad root", BYTES("7x\0end\0"), -EIO },
		{ "missing field", BYTES(RECORD("T1.0\0u\0")), -EIO },
		{ "no kind", BYTES(RECORD(STEP("", "u", ""))), -EIO },
		{ "unknown kind", BYTES(RECORD(STEP("X1.0", "u/a", ""))), -EIO },
		{ "bad number", BYTES(RECORD(STEP("M1", "u/a", "u/b"))), -EIO },
		{ "unknown area", BYTES(RECORD(STEP("M1.0", "l/a", "u/b"))), -EIO },
		{ "relative", BYTES(RECORD(STEP("M1.0", "ua", "u/b"))), -EIO },
		{ "outside", BYTES(RECORD(STEP("M1.0", "u/a", "w/../b"))), -EIO },
		{ "moves the root", BYTES(RECORD(STEP("M1.0", "u", "w/b"))), -EIO },
		{ "moves nowhere", BYTES(RECORD(STEP("M1.0", "u/a", ""))), -EIO },
		{ "needless target", BYTES(RECORD(STEP("T1.0", "u/a", "u/b"))), -EIO },
		{ "negative links", BYTES(RECORD(STEP("L-1.0", "u/a", ""))), -EIO },
	};
	struct intent intent;

	for (ROWS(rows))
		check_int(row->label, intent_parse(row->text, row->length, &intent), row->err);
}

int main(void)
{
	const struct CMUnitTest intent[] = {
		cmocka_unit_test(a_record_is_written_and_read_as_specified),
		cmocka_unit_test(a_record_cut_at_any_byte_is_known_to_be_unfinished),
		cmocka_unit_test(a_damaged_record_is_refused),
	};

	return cmocka_run_group_tests(intent, NULL, NULL);
}
