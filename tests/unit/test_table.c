// SPDX-License-Identifier: Apache-2.0

#include "base/table.h"
#include "check.h"

#define COUNT 3000

struct item {
	struct table_link link;
	bool present;
};

static void release(struct table_link *link, void *context)
{
	struct item *item = container_of(link, struct item, link);

	assert_true(item->present);
	item->present = false;
	--*(size_t *)context;
}

static void toggle_at_random(size_t keys, unsigned int shift)
{
	static struct item items[COUNT];
	unsigned short seed[3] = { 1, 2, 3 };
	struct table table = { 0 };
	size_t count = 0;

	for (size_t round = 0; round < 10 * keys; round++) {
		uint64_t i = nrand48(seed) % keys;

		assert_ptr_equal(table_find(&table, i << shift),
				 items[i].present ? &items[i].link : NULL);
		if (items[i].present)
			table_remove(&table, &items[i].link);
		else
			table_add(&table, &items[i].link, i << shift);
		items[i].present = !items[i].present;
		count += items[i].present ? 1 : -1;
		assert_int_equal(table.count, count);
	}
	table_clear(&table, release, &count);
	assert_int_equal(count, 0);
	for (uint64_t i = 0; i < keys; i++)
		assert_null(table_find(&table, i << shift));
}

TEST(random_changes_match_an_array)
{
	/* With two keys it never has buckets. Node ids differ in their high bits too. */
	toggle_at_random(2, 0);
	toggle_at_random(COUNT, 0);
	toggle_at_random(COUNT, 52);
}

TEST(chains_stay_short_as_it_grows)
{
	static const unsigned int shifts[] = { 0, 3, 36, 52 };
	static struct table_link links[COUNT];

	for (ROWS(shifts)) {
		struct table table = { 0 };

		for (uint64_t i = 0; i < COUNT; i++)
			table_add(&table, &links[i], i << *row);
		for (size_t i = 0; i < COUNT; i++) {
			size_t length = 0;

			for (const struct table_link *link = &links[i]; link; link = link->next)
				length++;
			assert_in_range(length, 1, 16);
		}
		table_clear(&table, NULL, NULL);
	}
}

int main(void)
{
	const struct CMUnitTest table[] = {
		cmocka_unit_test(random_changes_match_an_array),
		cmocka_unit_test(chains_stay_short_as_it_grows),
	};

	return cmocka_run_group_tests(table, NULL, NULL);
}
