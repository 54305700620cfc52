// SPDX-License-Identifier: Apache-2.0
/* Resuming a listing of the union from an offset. */
#include "check.h"
#include "rig.h"
#include "scratch.h"

/* The files "f0" and up. By turns they are lower, copied up, upper and deleted. */
#define NAMES 60
#define SHOWN (NAMES - NAMES / 4)

struct reader {
	uint64_t offset;
	int room; /* in this call */
	int dots;
	int seen[NAMES];
};

static bool is_shown(int file)
{
	return file % 4 != 3;
}

static void mount_mixed_directory(void)
{
	for (int i = 0; i < NAMES; i++)
		if (i % 4 != 2)
			scratch_write(rig_name("lower/f", i).text, BYTES("old"));
	rig_mount();
	for (int i = 0; i < NAMES; i += 4) {
		rig_write(rig_lookup(rig_name("f", i + 1).text), "new");
		rig_create(rig_name("f", i + 2).text);
		assert_ok(union_remove(fs_tree, rig_in_root(rig_name("f", i + 3).text), false));
	}
}

static bool visit(void *context, const struct tree_dirent *dirent)
{
	const char *name = dirent->name;
	struct reader *reader = context;

	if (!reader->room)
		return false;
	assert_in_range(dirent->next, reader->offset + 1, INT64_MAX);
	assert_true(dirent->ino && S_ISDIR(dirent->type) == (*name == '.'));
	reader->room--;
	reader->offset = dirent->next;
	reader->dots += *name == '.';
	if (*name == 'f')
		reader->seen[strtol(name + 1, NULL, 10)]++;
	return true;
}

/* False at the end. */
static bool read_some(struct reader *reader, int room)
{
	reader->room = room;
	assert_ok(union_list(fs, TREE_ROOT_ID, reader->offset, visit, reader));
	return reader->room < room;
}

static void check_complete(const struct reader *reader)
{
	assert_int_equal(reader->dots, 2);
	for (int i = 0; i < NAMES; i++)
		check_int(rig_name("f", i).text, reader->seen[i], is_shown(i));
}

TEST(pages_of_any_size_show_each_name_once)
{
	static const int sizes[] = { 1, 2, 3, 7, SHOWN + 2, 1000 };

	mount_mixed_directory();
	for (ROWS(sizes)) {
		struct reader reader = { 0 };

		while (read_some(&reader, *row))
			;
		check_complete(&reader);
	}
}

TEST(an_offset_holds_in_the_next_mount)
{
	struct reader reader = { 0 };

	mount_mixed_directory();
	while (read_some(&reader, 10))
		rig_mount();
	check_complete(&reader);
}

TEST(changes_between_pages_neither_skip_nor_repeat_a_name)
{
	struct reader reader = { 0 };

	mount_mixed_directory();
	for (int page = 0; read_some(&reader, 3); page++) {
		for (int i = 0; i < NAMES; i++)
			if (reader.seen[i] && rig_lookup(rig_name("f", i).text))
				assert_ok(union_remove(fs_tree, rig_in_root(rig_name("f", i).text),
						       false));
		rig_create(rig_name("added", page).text);
		if (page < NAMES / 4 && !reader.seen[4 * page])
			rig_write(rig_lookup(rig_name("f", 4 * page).text), "new");
		/* Another listing replaces what the union remembers of this one. */
		if (page % 2)
			read_some(&(struct reader){ 0 }, 3);
	}
	check_complete(&reader);
}

TEST(a_listing_from_the_start_shows_changes_made_during_an_earlier_one)
{
	struct reader abandoned = { 0 }, reader = { 0 };

	mount_mixed_directory();
	read_some(&abandoned, 5);
	rig_create("f3");
	assert_ok(union_remove(fs_tree, rig_in_root("f2"), false));
	while (read_some(&reader, 5))
		;
	assert_true(reader.seen[3] == 1 && reader.seen[2] == 0);
}

int main(void)
{
	const struct CMUnitTest listing[] = {
		rig_test(pages_of_any_size_show_each_name_once),
		rig_test(an_offset_holds_in_the_next_mount),
		rig_test(changes_between_pages_neither_skip_nor_repeat_a_name),
		rig_test(a_listing_from_the_start_shows_changes_made_during_an_earlier_one),
	};

	return cmocka_run_group_tests(listing, NULL, NULL);
}
