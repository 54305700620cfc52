// SPDX-License-Identifier: Apache-2.0
/* Reading an inventory: many pages, and bytes that are wrong under a good checksum. */
#include <fcntl.h>
#include <sys/xattr.h>

#include "check.h"
#include "layer/inventory.h"
#include "layer/inventory_format.h"
#include "layer/pages.h"
#include "rig.h"
#include "scratch.h"
#include "store/local/local.h"

#define MANY 4000

static struct store_obj *dir, *tree;

static int enter(void **state)
{
	int err = scratch_enter(state) ?: mkdir("tree", 0755);

	return err ?: local_open(open(".", O_RDONLY), &dir) ?: store_walk(dir, "tree", &tree);
}

static int leave(void **state)
{
	store_put(tree);
	store_put(dir);
	return scratch_leave(state);
}

struct census {
	size_t names;
	unsigned int depth;
};

/* Uses every call, and checks what no inventory may break. */
static int explore(void *context, const char *name, struct store_obj *obj, const struct attr *attr)
{
	autofree char *names = NULL;
	ssize_t length = store_load_xattr_names(obj, &names);
	struct census *census = context;
	char target[PATH_MAX];

	assert_true(*name && !strchr(name, '/') && strcmp(name, ".") != 0 &&
		    strcmp(name, "..") != 0);
	assert_in_range(attr->mtime.tv_nsec, 0, 999999999);
	census->names++;
	for (ssize_t at = 0; at < length; at += (ssize_t)strlen(names + at) + 1) {
		autofree char *value = NULL;

		assert_true(store_load_xattr(obj, names + at, &value) >= 0);
	}
	if (S_ISLNK(attr->mode))
		assert_true(store_readlink(obj, target, sizeof(target)) >= 0);
	if (S_ISDIR(attr->mode)) {
		assert_in_range(++census->depth, 1, 3);
		store_list(obj, explore, census);
		census->depth--;
	}
	return 0;
}

TEST(each_name_of_a_directory_of_several_pages_is_found_without_the_tree)
{
	autoput struct store_obj *root = NULL;
	struct census census = { 0 };
	struct store_obj *obj;
	struct attr attr;
	struct stat st;

	assert_ok(mkdir("tree/d", 0755));
	for (int i = 0; i < MANY; i++)
		assert_ok(symlink(rig_name("target", i).text, rig_name("tree/d/n", i).text));
	assert_ok(inventory_write(dir, tree, NULL));
	assert_ok(stat(INVENTORY_INDEX, &st));
	assert_true(st.st_size > 2 * (off_t)PAGES_SIZE);
	root = inventory_open(dir, tree, "tree");
	assert_ok(rename("tree/d", "away"));

	for (int i = 0; i < MANY; i++) {
		char target[32] = "";

		assert_ok(store_walk(root, rig_name("d/n", i).text, &obj));
		assert_ok(store_stat(obj, &attr));
		assert_ok(lstat(rig_name("away/n", i).text, &st));
		assert_int_equal(attr.ino, st.st_ino);
		store_readlink(obj, target, sizeof(target) - 1);
		assert_string_equal(target, rig_name("target", i).text);
		store_put(obj);
	}
	assert_int_equal(store_walk(root, "d/missing", &obj), -ENOENT);
	assert_int_equal(store_walk(root, "d/n1/below", &obj), -ENOTDIR);
	assert_ok(store_list(root, explore, &census));
	assert_int_equal(census.names, MANY + 1);
}

/* A small tree's index, without its checksum. */
static size_t write_small(char bytes[4096], uint64_t *id)
{
	char marker[32] = "";
	autoclose int fd = -1;

	assert_ok(mkdir("tree/d", 0755) ?: mkdir("tree/d/e", 0755));
	scratch_write("tree/d/f", BYTES("text"));
	assert_ok(setxattr("tree/d/f", "trusted.a", BYTES("value"), 0));
	assert_ok(symlink("d/f", "tree/l"));
	assert_ok(inventory_write(dir, tree, NULL));
	assert_true(getxattr("tree", INVENTORY_MARKER, marker, sizeof(marker)) > 0);
	assert_true(marker_parse_hex(marker + 2, id));
	fd = open(INVENTORY_INDEX, O_RDONLY);
	return read(fd, bytes, 4096) - sizeof(uint64_t);
}

/* Returns how many names are shown. */
static size_t try_index(char *bytes, size_t size, uint64_t id)
{
	uint64_t sum = htole64(XXH3_64bits_withSeed(bytes, size, id));
	autoput struct store_obj *root = NULL, *obj = NULL;
	autoclose int fd = open(INVENTORY_INDEX, O_WRONLY);
	struct census census = { 0 };

	assert_int_equal(write(fd, bytes, size), size);
	assert_int_equal(write(fd, &sum, sizeof(sum)), sizeof(sum));
	assert_ok(ftruncate(fd, (off_t)(size + sizeof(sum))));
	root = inventory_open(dir, tree, "tree");
	store_walk(root, "d/f", &obj);
	assert_ok(store_list(root, explore, &census));
	return census.names;
}

TEST(no_forged_byte_leads_out_of_bounds_or_in_a_circle)
{
	static const uint8_t masks[] = { 0x01, 0x10, 0x80, 0xff };
	char bytes[4096];
	uint64_t id;
	size_t size = write_small(bytes, &id);

	assert_int_equal(try_index(bytes, size, id), 4);
	for (size_t at = 0; at < size; at++) {
		for (ROWS(masks)) {
			((uint8_t *)bytes)[at] ^= *row;
			assert_in_range(try_index(bytes, size, id), 1, 4);
			((uint8_t *)bytes)[at] ^= *row;
		}
	}
}

TEST(an_index_that_is_cut_anywhere_gives_way_to_the_tree)
{
	char bytes[4096];
	uint64_t id;

	for (size_t size = write_small(bytes, &id); size--;)
		assert_int_equal(try_index(bytes, size, id), 4);
}

int main(void)
{
	const struct CMUnitTest inventory[] = {
		cmocka_unit_test_setup_teardown(
			each_name_of_a_directory_of_several_pages_is_found_without_the_tree, enter,
			leave),
		cmocka_unit_test_setup_teardown(no_forged_byte_leads_out_of_bounds_or_in_a_circle,
						enter, leave),
		cmocka_unit_test_setup_teardown(an_index_that_is_cut_anywhere_gives_way_to_the_tree,
						enter, leave),
	};

	return cmocka_run_group_tests(inventory, NULL, NULL);
}
