// SPDX-License-Identifier: Apache-2.0
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>

#include "check.h"
#include "image/catalog.h"
#include "scratch.h"

#define RECORDS 200

/* The odd ones out are larger than several chunks together. */
static size_t size_of(int record)
{
	return record % 100 == 50 ? 3 << 20 : record * 997 % 20000;
}

static bool is_filled(const char *bytes, size_t size, int value)
{
	return !size || (bytes[0] == (char)value && !memcmp(bytes, bytes + 1, size - 1));
}

/* Returns what the directory held at the end. */
static struct scratch_usage exercise(int dir_fd)
{
	catalog_ref refs[RECORDS], text;
	char *addresses[RECORDS];
	struct catalog catalog;
	struct scratch_usage usage;

	assert_ok(catalog_init(&catalog, dir_fd, 1, 1 << 20));
	text = catalog_add_string(&catalog, "12345678");
	for (int i = 0; i < RECORDS; i++) {
		refs[i] = catalog_add(&catalog, size_of(i));
		assert_true(refs[i] > (i ? refs[i - 1] : text) && !(refs[i] % CATALOG_ALIGN));
		addresses[i] = catalog_at(&catalog, refs[i]);
		assert_true(is_filled(addresses[i], size_of(i), 0));
		memset(addresses[i], i + 1, size_of(i));
	}
	for (int i = 0; i < RECORDS; i++) {
		assert_ptr_equal(catalog_at(&catalog, refs[i]), addresses[i]);
		assert_true(is_filled(addresses[i], size_of(i), i + 1));
	}
	assert_string_equal(catalog_at(&catalog, text), "12345678");
	usage = scratch_usage(".");
	catalog_destroy(&catalog);
	assert_int_equal(scratch_usage(".").names, 0);
	return usage;
}

TEST(records_start_zeroed_and_never_move_or_overlap)
{
	autoclose int dir_fd = open(".", O_RDONLY);
	struct scratch_usage usage = exercise(dir_fd);

	assert_int_equal(usage.names, 1);
	assert_true(usage.bytes > 6 << 20);
}

TEST(it_works_without_a_directory)
{
	assert_int_equal(exercise(-1).names, 0);
}

TEST(it_goes_on_in_memory_once_its_file_cannot_grow)
{
	autoclose int dir_fd = open(".", O_RDONLY);
	struct rlimit limit;
	struct scratch_usage usage;

	signal(SIGXFSZ, SIG_IGN);
	assert_ok(getrlimit(RLIMIT_FSIZE, &limit));
	assert_ok(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 1 << 20, limit.rlim_max }));
	usage = exercise(dir_fd);
	assert_ok(setrlimit(RLIMIT_FSIZE, &limit));
	assert_in_range(usage.bytes, 1, 1 << 20);
}

TEST(a_record_that_cannot_fit_is_refused_and_takes_no_room)
{
	struct catalog catalog;
	catalog_ref before;

	assert_ok(catalog_init(&catalog, -1, 1, 0));
	before = catalog_add(&catalog, 1);
	assert_int_equal(catalog_add(&catalog, 1ULL << CATALOG_BITS), 0);
	assert_int_equal(catalog_add(&catalog, 1), before + CATALOG_ALIGN);
	catalog_destroy(&catalog);
}

int main(void)
{
	const struct CMUnitTest catalog[] = {
		scratch_test(records_start_zeroed_and_never_move_or_overlap),
		scratch_test(it_works_without_a_directory),
		scratch_test(it_goes_on_in_memory_once_its_file_cannot_grow),
		cmocka_unit_test(a_record_that_cannot_fit_is_refused_and_takes_no_room),
	};

	return cmocka_run_group_tests(catalog, NULL, NULL);
}
