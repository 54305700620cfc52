// SPDX-License-Identifier: Apache-2.0
#include <sys/stat.h>

#include "check.h"
#include "host/cpus.h"
#include "proto/config.h"
#include "scratch.h"

static struct config parse(const char *text)
{
	struct config config;
	struct error error;

	if (config_parse("t.conf", text, strlen(text), &config, &error))
		fail_msg("'%s': %s", text, error.text);
	return config;
}

TEST(each_key_sets_its_own_field)
{
	struct config config = parse("cache_dir=/c\nlog_file=/l\ncache_size=1\nmap_entries=2\n"
				     "map_withdrawals=3\nmap_inline_size=4\nthreads=5\n"
				     "catalog_memory=6M\nmemory_low=7%\nmemory_high=8%\n"
				     "backlog_size=9M\n");

	assert_string_equal(config.cache_dir, "/c");
	assert_string_equal(config.log_file, "/l");
	assert_int_equal(config.cache_size, 1);
	assert_int_equal(config.map_entries, 2);
	assert_int_equal(config.map_withdrawals, 3);
	assert_int_equal(config.map_inline_size, 4);
	assert_int_equal(config.threads, 5);
	assert_int_equal(config.catalog_memory, 6 << 20);
	assert_int_equal(config.memory_low, 7);
	assert_int_equal(config.memory_high, 8);
	assert_int_equal(config.backlog_size, 9 << 20);
}

TEST(a_limit_may_be_none)
{
	struct config config = parse("cpus = 0-2, 5\ncpu_weight = 7\nmemory_limit = 1G\n"
				     "ceph_bytes_per_second = 8M\nceph_ops_per_second = 9\n"
				     "accounting = Off\ncgroup = /g\ncontainers_cgroup = /h\n");
	const struct config lifted = parse("cpus = none\ncpu_weight = 0\nmemory_limit = None\n");
	const struct config empty = parse("");

	assert_string_equal(config.cpus, "0-2, 5");
	assert_string_equal(config.cgroup, "/g");
	assert_string_equal(config.containers_cgroup, "/h");
	assert_true(config.cpu_weight == 7 && config.memory_limit == 1 << 30);
	assert_true(config.ceph_bytes_per_second == 8 << 20 && config.ceph_ops_per_second == 9);
	assert_true(!config.accounting && empty.accounting);
	for (int key = 0; key < CONFIG_KEYS; key++)
		check_int(config_name(key), config_equal(&lifted, &empty, key), true);
}

TEST(a_list_of_cpus_is_numbers_and_ranges)
{
	static const struct {
		const char *text;
		int count; /* 0 if it is refused */
	} rows[] = {
		{ "0", 1 },
		{ "0-3,8", 5 },
		{ "1 - 2, 2", 2 },
		{ "1023", 1 },
		{ "1024", 0 },
		{ "", 0 },
		{ "1,", 0 },
		{ "3-1", 0 },
		{ "1-", 0 },
		{ "-1", 0 },
		{ "1 2", 0 },
		{ "0x1", 0 },
		{ "99999999999999999999999", 0 },
	};
	cpu_set_t cpus;

	for (ROWS(rows))
		check_int(row->text, cpus_parse(row->text, &cpus) ? CPU_COUNT(&cpus) : 0,
			  row->count);
}

TEST(a_watermark_that_is_not_set_gives_way)
{
	static const struct {
		const char *text;
		uint64_t low, high;
	} rows[] = {
		{ "", 80, 90 },
		{ "memory_high = 50%", 50, 50 },
		{ "memory_high = 85", 80, 85 },
		{ "memory_low = 95 %", 95, 95 },
		{ "memory_high = 20%\nmemory_low = 0%", 0, 20 },
	};

	for (ROWS(rows)) {
		check_int(row->text, parse(row->text).memory_low, row->low);
		check_int(row->text, parse(row->text).memory_high, row->high);
	}
}

TEST(a_file_reads_the_same_however_it_was_saved)
{
	static const char *const rows[] = {
		"cache_dir=/a b\nthreads=8",
		"cache_dir = /a b\r\nthreads = 8\r\n",
		"cache_dir = /a b\rthreads = 8\r",
		"\357\273\277cache_dir = /a b\nthreads = 8\n",
		"\n# it's \"one\" = 1\n\tcache_dir\t=\t/a b  # why\n \n  threads = 8 # why\n\n",
		"Cache_Dir = \"/a b\" # why\nTHREADS = '8'\n",
		"# caf\351 in Latin-1\r\ncache_dir = /a b ; \342\200\213\n\f\nthreads = 8",
	};

	for (ROWS(rows)) {
		struct config config = parse(*row);

		check_text(*row, config.cache_dir, "/a b");
		check_int(*row, config.threads, 8);
	}
}

TEST(a_path_keeps_its_punctuation)
{
	static const struct {
		const char *text, *path;
	} rows[] = {
		{ "log_file = /a#b=c", "/a#b=c" },
		{ "log_file = \"/a #b \"", "/a #b " },
		{ "log_file = /it's # why", "/it's" },
		{ "log_file = /a\"b # why", "/a\"b" },
		{ "log_file = '/a #b' ; why", "/a #b" },
		{ "log_file = '/a# b // c;'", "/a# b // c;" },
		{ "log_file = /a//b;c,d", "/a//b;c,d" },
		{ "log_file = /caf\xc3\xa9", "/caf\xc3\xa9" },
	};

	for (ROWS(rows)) {
		struct config config = parse(row->text);

		check_text(row->text, config.log_file, row->path);
	}
}

TEST(units_are_powers_of_1024)
{
	static const struct {
		const char *text;
		uint64_t size;
	} rows[] = {
		{ "cache_size = 0", 0 },
		{ "cache_size = 010", 10 },
		{ "cache_size = 7 B", 7 },
		{ "cache_size = 16k", 16 << 10 },
		{ "cache_size = 512MB", 512 << 20 },
		{ "cache_size = 2 GiB", 2ULL << 30 },
		{ "cache_size = 3T", 3ULL << 40 },
	};

	for (ROWS(rows))
		check_int(row->text, parse(row->text).cache_size, row->size);
}

TEST(a_refusal_names_the_line_and_the_cause)
{
	static const struct {
		const char *text;
		size_t length;
		const char *cause;
	} rows[] = {
		{ BYTES("\r\n\r\nthread = 2"), "t.conf:3: unknown setting 'thread'" },
		{ BYTES("threads 2"), "t.conf:1: expected 'key = value'" },
		{ BYTES("threads = 2\nthreads = 2"), "t.conf:2: threads is set twice" },
		{ BYTES("threads ="), "a whole number, not ''" },
		{ BYTES("threads = 4B"), "a whole number" },
		{ BYTES("threads = 1"), "from 2 to 1024, not 1" },
		{ BYTES("threads = 1025"), "from 2 to 1024, not 1025" },
		{ BYTES("map_entries = 1,000"), "not '1,000'" },
		{ BYTES("cache_size = -1"), "a size such as" },
		{ BYTES("cache_size = 1.5G"), "not '1.5G'" },
		{ BYTES("cache_size = 0x10"), "not '0x10'" },
		{ BYTES("cache_size = 1 Gigabyte"), "a size such as" },
		{ BYTES("cache_size = 18446744073709551616"), "a size such as" },
		{ BYTES("cache_size = 16777216T"), "a size such as" },
		{ BYTES("backlog_size = 7M"), "from 8388608 to" },
		{ BYTES("backlog_size = none"), "a size such as" },
		{ BYTES("memory_high = 1G"), "a percentage such as" },
		{ BYTES("memory_high = 101%"), "from 0 to 100, not 101%" },
		{ BYTES("memory_low = 60\nmemory_high = 50"), "t.conf:2: memory_low must not be" },
		{ BYTES("cache_dir = ~/cache"), "an absolute path, not '~/cache'" },
		{ BYTES("cache_dir = \"/a"), "an absolute path" },
		{ BYTES("\xff\xfet\0h\0"), "UTF-16" },
		{ BYTES("\xfe\xff\0t\0h"), "t.conf:1: not UTF-8 text (UTF-16" },
		{ BYTES("t\0h\0"), "t.conf:1: not UTF-8 text (UTF-16" },
		{ BYTES("\ncache_dir = /caf\351"), "t.conf:2: not UTF-8 text" },
		{ BYTES("cache_size = 1\302\240GiB"), "t.conf:1: a no-break space" },
		{ BYTES("cache_dir = /\303\251\342\200\213"), "U+200B, in column 15" },
		{ BYTES("threads = 2\n\357\273\277cpus = 1"), "t.conf:2: an invisible character" },
		{ BYTES("cache_dir = /a\032"), "U+001A" },
		{ BYTES("cache_dir = /a# why"), "t.conf:1: if all of '/a# why' is the path" },
		{ BYTES("cache_dir = /a // why"), "put it in quotes" },
		{ BYTES("cache_dir = /a;"), "put it in quotes" },
		{ BYTES("cache_dir = /a\""), "put it in quotes" },
		{ BYTES("[acme]\nthreads = 2"), "t.conf:1: expected 'key = value', not '[acme]'" },
	};

	for (ROWS(rows)) {
		struct config config;
		struct error error = { "" };
		int err = config_parse("t.conf", row->text, row->length, &config, &error);

		check_int(row->text, err < 0, 1);
		check_mentions(row->text, error.text, row->cause);
	}
}

TEST(a_path_must_fit)
{
	char text[PATH_MAX + 16];
	struct config config;
	struct error error;

	snprintf(text, sizeof(text), "log_file=/%0*d", PATH_MAX - 1, 0);
	assert_int_equal(config_parse("t.conf", text, strlen(text), &config, &error), -EINVAL);
	assert_ok(config_parse("t.conf", text, strlen(text) - 1, &config, &error));
	assert_int_equal(strlen(config.log_file), PATH_MAX - 1);
}

TEST(only_a_missing_file_gives_the_defaults)
{
	static char large[1 << 20];
	struct config config;
	struct error error;

	setenv("TENANTFS_CONFIG_DIR", ".", 1);
	scratch_write("set.conf", BYTES("threads = 3\n"));
	scratch_write("large.conf", memset(large, '\n', sizeof(large)), sizeof(large));
	assert_ok(mkdir("dir.conf", 0755));

	assert_ok(config_load("missing", &config, &error));
	assert_true(!*config.cache_dir && config.cache_size == 4ULL << 30 && config.threads == 32);
	assert_ok(config_load("set", &config, &error));
	assert_true(config.cache_size == 4ULL << 30 && config.threads == 3);
	assert_int_equal(config_load("large", &config, &error), -EFBIG);
	assert_int_equal(config_load("dir", &config, &error), -EISDIR);
	check_mentions("dir", error.text, "dir.conf");
	assert_ok(symlink("moved", "link.conf"));
	assert_int_equal(config_load("link", &config, &error), -ENOENT);
	check_mentions("link", error.text, "link.conf: a symbolic link to nothing");
}

int main(void)
{
	const struct CMUnitTest config[] = {
		cmocka_unit_test(each_key_sets_its_own_field),
		cmocka_unit_test(a_limit_may_be_none),
		cmocka_unit_test(a_list_of_cpus_is_numbers_and_ranges),
		cmocka_unit_test(a_watermark_that_is_not_set_gives_way),
		cmocka_unit_test(a_file_reads_the_same_however_it_was_saved),
		cmocka_unit_test(a_path_keeps_its_punctuation),
		cmocka_unit_test(units_are_powers_of_1024),
		cmocka_unit_test(a_refusal_names_the_line_and_the_cause),
		cmocka_unit_test(a_path_must_fit),
		scratch_test(only_a_missing_file_gives_the_defaults),
	};

	return cmocka_run_group_tests(config, NULL, NULL);
}
