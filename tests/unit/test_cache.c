// SPDX-License-Identifier: Apache-2.0
/* The cache in front of a real CephFS. Run it under tools/with-ceph. */
#include <fcntl.h>
#include <sys/param.h>

#include "cache/cache.h"
#include "check.h"
#include "scratch.h"
#include "store/ceph/cephfs.h"
#include "store/local/local.h"

#define BLOCK ((size_t)FUSEBPF_BLOCK_SIZE)
#define SIZE (3 * BLOCK + 100)
/* What a whole file counts for. */
#define CHARGE (3 * BLOCK + 4096)
#define READERS 8

static const char *const names[] = { "a", "b", "c" };
static char contents[ARRAY_SIZE(names)][SIZE];
static char layer_name[32];
static struct store_obj *top, *layer;

static struct cache *cache;
static struct cache_space *space;
static int dir_fd;
static uint64_t stamp;

static void add_file(size_t file)
{
	const struct attr attr = { .mode = S_IFREG | 0644 };
	unsigned short seed[3] = { 1, 2, file };
	autoclose_file struct store_file *opened = NULL;
	autoput struct store_obj *obj = NULL;

	for (size_t i = 0; i < SIZE; i++)
		contents[file][i] = (char)nrand48(seed);
	assert_ok(store_create(layer, names[file], &attr, NULL, &obj));
	assert_ok(store_open(obj, true, &opened));
	assert_ok(store_write_all(opened, contents[file], SIZE, 0));
}

static int make_layer(void **state)
{
	const struct cephfs_identity identity = { getenv("CEPH_CONF"), "", "", "", "" };
	const struct attr attr = { .mode = S_IFDIR | 0755 };
	struct cephfs *client;
	struct error error;

	(void)state;
	snprintf(layer_name, sizeof(layer_name), "tenantfs-unit-%d", getpid());
	if (!identity.conf || cephfs_connect(&identity, "", layer_name, "", 30, &client, &error)) {
		print_error("%s\n", identity.conf ? error.text : "run this under tools/with-ceph");
		return -1;
	}
	assert_ok(cephfs_open(client, "/", &top));
	cephfs_put(client);
	assert_ok(store_create(top, layer_name, &attr, NULL, &layer));
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		add_file(i);
	return 0;
}

static int remove_layer(void **state)
{
	int err = top ? store_remove_tree(top, layer_name) : 0;

	(void)state;
	store_put(layer);
	store_put(top);
	return err;
}

static void open_cache(struct store_obj *root, uint64_t limit)
{
	assert_ok(mkdir("cache", 0700));
	dir_fd = open("cache", O_RDONLY);
	assert_ok(cache_new(&(struct cache_setup){ "cache", dir_fd, .limit = limit }, &cache));
	assert_ok(cache_space_new(cache, root, 0, 0, &space));
}

static int close_cache(void **state)
{
	size_t left;

	cache_space_free(space);
	cache_free(cache);
	left = scratch_usage("cache").names;
	close(dir_fd);
	return scratch_leave(state) || left;
}

static bool reads_right(size_t file, size_t offset, size_t size)
{
	const struct cache_source source = { space, names[file], file, SIZE, .stamp = stamp };
	size_t expected = MIN(size, SIZE - offset);
	autofree char *buffer = malloc(size);

	return cache_read(&source, buffer, size, offset) == (ssize_t)expected &&
	       !memcmp(buffer, contents[file] + offset, expected);
}

/* Read, and return how many bytes that took from the store. */
static uint64_t cost(size_t file, size_t offset, size_t size)
{
	uint64_t before = store_counters().read_bytes;

	assert_true(reads_right(file, offset, size));
	return store_counters().read_bytes - before;
}

TEST(only_missing_blocks_are_fetched)
{
	open_cache(layer, CHARGE);
	assert_int_equal(cost(0, BLOCK + 1, 1), BLOCK);
	assert_int_equal(cost(0, BLOCK, BLOCK), 0);
	assert_int_equal(cost(0, BLOCK - 1, BLOCK + 2), 2 * BLOCK);
	assert_int_equal(cost(0, SIZE, 1), 0);
	assert_int_equal(cost(0, SIZE - 1, BLOCK), 100);
	assert_int_equal(cost(0, 0, SIZE), 0);
}

TEST(a_reader_in_order_has_the_next_blocks_fetched_for_it)
{
	uint64_t before = store_counters().read_bytes;

	open_cache(layer, CHARGE);
	assert_int_equal(cost(0, 0, BLOCK), BLOCK);
	cost(0, BLOCK, BLOCK);
	for (int i = 0; i < 2000 && store_counters().read_bytes < before + SIZE; i++)
		usleep(10000);
	assert_int_equal(store_counters().read_bytes - before, SIZE);
	assert_int_equal(cost(0, 0, SIZE), 0);
}

static void remount(void)
{
	cache_space_free(space);
	assert_ok(cache_space_new(cache, layer, 0, 0, &space));
}

TEST(kept_data_serves_only_a_file_with_the_same_stamp)
{
	open_cache(layer, 2 * CHARGE);
	cost(0, 0, SIZE);
	remount();
	assert_int_equal(cost(0, 0, SIZE), 0);
	remount();
	stamp++;
	assert_int_equal(cost(0, 0, SIZE), SIZE);
	assert_int_equal(scratch_usage("cache").bytes, SIZE);
}

TEST(a_pinned_file_is_whole_and_stays)
{
	const struct cache_source *source;
	struct cache_pin *pin;

	open_cache(layer, 2 * CHARGE);
	source = &(struct cache_source){ space, names[0], 0, SIZE, .stamp = stamp };
	cost(0, 0, 1);
	assert_int_equal(cache_pin(source, &pin), -ENODATA);
	assert_ok(cache_load(source, 0, SIZE));
	assert_ok(close(cache_pin(source, &pin)));
	assert_int_equal(cost(1, 0, SIZE) + cost(2, 0, SIZE) + cost(1, 0, SIZE), 3 * SIZE);
	assert_int_equal(cost(0, 0, SIZE), 0);
	cache_unpin(pin);
}

static void *read_all(void *start)
{
	bool right = true;

	pthread_barrier_wait(start);
	for (size_t file = 0; file < ARRAY_SIZE(names); file++)
		for (size_t offset = 0; offset < SIZE; offset += 50000)
			right &= reads_right(file, offset, 50000);
	return right ? start : NULL;
}

static uint64_t cost_of_racing_readers(void)
{
	uint64_t before = store_counters().read_bytes;
	pthread_t threads[READERS];
	pthread_barrier_t start;
	int right = 0;

	pthread_barrier_init(&start, NULL, READERS);
	for (int i = 0; i < READERS; i++)
		assert_ok(pthread_create(&threads[i], NULL, read_all, &start));
	for (int i = 0; i < READERS; i++) {
		void *result;

		right += !pthread_join(threads[i], &result) && result;
	}
	assert_int_equal(right, READERS);
	return store_counters().read_bytes - before;
}

TEST(racing_readers_fetch_each_byte_once)
{
	open_cache(layer, 3 * CHARGE);
	assert_int_equal(cost_of_racing_readers(), 3 * SIZE);
}

TEST(racing_readers_keep_to_the_limit)
{
	open_cache(layer, CHARGE);
	cost_of_racing_readers();
	/* A file that is still being fetched ahead could not be evicted. */
	remount();
	cost(0, 0, SIZE);
	assert_int_equal(scratch_usage("cache").names, 1);
	assert_int_equal(cost(0, 0, SIZE), 0);
}

/* Until the disk has its blocks, a file is in use, and so is neither evicted nor replaced. */
static void await_write_back(size_t file)
{
	const struct cache_source source = { space, names[file], file, SIZE, .stamp = stamp };

	assert_ok(cache_load(&source, 0, 1));
}

TEST(the_least_recently_used_file_makes_room)
{
	open_cache(layer, 2 * CHARGE);
	assert_int_equal(cost(0, 0, SIZE) + cost(1, 0, SIZE), 2 * SIZE);
	await_write_back(0);
	await_write_back(1);
	assert_int_equal(cost(0, 0, 1), 0);
	assert_int_equal(cost(2, 0, SIZE), SIZE);
	assert_int_equal(scratch_usage("cache").bytes, 2 * SIZE);
	assert_int_equal(cost(0, 0, SIZE), 0);
	assert_int_equal(cost(1, 0, SIZE), SIZE);
}

TEST(what_cannot_fit_is_read_from_the_store_and_evicts_nothing)
{
	open_cache(layer, BLOCK);
	assert_int_equal(cost(0, 0, 1), BLOCK);
	assert_int_equal(cost(1, 0, SIZE) + cost(1, 0, SIZE), 2 * SIZE);
	assert_int_equal(cost(0, 2 * BLOCK, 1), 1);
	assert_int_equal(cost(0, 0, BLOCK), 0);
	assert_int_equal(scratch_usage("cache").bytes, BLOCK);
}

TEST(a_wiped_directory_fills_again)
{
	open_cache(layer, 2 * CHARGE);
	assert_int_equal(cost(0, 0, SIZE) + cost(1, 0, 1), SIZE + BLOCK);
	await_write_back(0);
	await_write_back(1);
	scratch_empty("cache");
	/* Were the partial file made again for this block, its first would read as zeros. */
	assert_int_not_equal(cost(1, 2 * BLOCK, 1), 0);
	for (size_t file = 0; file < 2; file++) {
		assert_int_not_equal(cost(file, 0, SIZE), 0);
		cost(file, 0, SIZE);
		assert_int_equal(cost(file, 0, SIZE), 0);
	}
}

TEST(a_removed_directory_is_made_again)
{
	open_cache(layer, CHARGE);
	cost(0, 0, SIZE);
	await_write_back(0);
	scratch_empty(".");
	assert_int_equal(cost(0, 0, SIZE) + cost(0, 0, SIZE), 2 * SIZE);
	assert_int_equal(cost(0, 0, SIZE), 0);
	assert_int_equal(scratch_usage("cache").bytes, SIZE);
}

TEST(a_file_that_has_shrunk_or_gone_is_an_error_and_takes_no_room)
{
	char byte;

	open_cache(layer, CHARGE);
	assert_int_equal(cache_read(&(struct cache_source){ space, "a", 8, SIZE + 1, .stamp = 0 },
				    &byte, 1, SIZE),
			 -EIO);
	assert_true(cache_read(&(struct cache_source){ space, "gone", 9, SIZE, .stamp = 0 }, &byte,
			       1, 0) < 0);
	assert_int_equal(scratch_usage("cache").names, 0);
	assert_int_equal(cost(0, 0, SIZE) + cost(0, 0, SIZE), SIZE);
}

TEST(a_local_file_is_not_copied)
{
	autoput struct store_obj *root = NULL;

	scratch_write(names[0], contents[0], SIZE);
	assert_ok(local_open(open(".", O_RDONLY), &root));
	open_cache(root, CHARGE);
	assert_int_equal(cost(0, 5, 10), 10);
	assert_int_equal(scratch_usage("cache").names, 0);
}

#define cache_test(test) cmocka_unit_test_setup_teardown(test, scratch_enter, close_cache)

int main(void)
{
	const struct CMUnitTest tests[] = {
		cache_test(only_missing_blocks_are_fetched),
		cache_test(a_reader_in_order_has_the_next_blocks_fetched_for_it),
		cache_test(kept_data_serves_only_a_file_with_the_same_stamp),
		cache_test(a_pinned_file_is_whole_and_stays),
		cache_test(racing_readers_fetch_each_byte_once),
		cache_test(racing_readers_keep_to_the_limit),
		cache_test(the_least_recently_used_file_makes_room),
		cache_test(what_cannot_fit_is_read_from_the_store_and_evicts_nothing),
		cache_test(a_wiped_directory_fills_again),
		cache_test(a_removed_directory_is_made_again),
		cache_test(a_file_that_has_shrunk_or_gone_is_an_error_and_takes_no_room),
		cache_test(a_local_file_is_not_copied),
	};

	return cmocka_run_group_tests_name("cache", tests, make_layer, remove_layer);
}
