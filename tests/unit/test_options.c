// SPDX-License-Identifier: Apache-2.0
#include <sys/mount.h>

#include "check.h"
#include "proto/options.h"

#define autooptions cleanup(options_free)
#define WRITABLE "lowerdir=l,upperdir=u,workdir=w,"

static void parse(const char *text, struct options *options)
{
	struct error error;

	if (options_parse(text, options, &error))
		fail_msg("'%s': %s", text, error.text);
}

TEST(layers_are_split_and_unescaped)
{
	static const struct {
		const char *text, *layers;
	} rows[] = {
		{ "lowerdir=/a:b", "[lowerdir /a][lowerdir b]" },
		{ "workdir=w,lowerdir=l,upperdir=u", "[lowerdir l][upperdir u][workdir w]" },
		{ "volume=a:b\\,c", "[volume a:b,c]" },
		{ "consistency=exclusive,volume=ceph@/v", "[volume ceph@/v]" },
		{ ",,lowerdir=a,,", "[lowerdir a]" },
		{ "lowerdir=a\\:b\\,c:d\\\\:e", "[lowerdir a:b,c][lowerdir d\\][lowerdir e]" },
		{ "lowerdir=a\\", "[lowerdir a\\]" },
		{ "lowerdir=a=b c:\"d,ro", "[lowerdir a=b c][lowerdir \"d]" },
		{ "lowerdir=l,upperdir=u:1,workdir=w\\,2",
		  "[lowerdir l][upperdir u:1][workdir w,2]" },
		{ "lowerdir=ceph@/a:b,upperdir=ceph@/u,workdir=ceph@/w",
		  "[lowerdir ceph@/a][lowerdir b][upperdir ceph@/u][workdir ceph@/w]" },
	};

	for (ROWS(rows)) {
		autooptions struct options options;
		char layers[256] = "";

		parse(row->text, &options);
		for (size_t i = 0, at = 0; i < options_layer_count(&options); i++)
			at += snprintf(layers + at, sizeof(layers) - at, "[" LAYER_FORMAT "]",
				       LAYER_ARGS(&options, i));
		check_text(row->text, layers, row->layers);
	}
}

TEST(an_escape_makes_the_ceph_prefix_part_of_a_local_path)
{
	autooptions struct options options;

	parse("lowerdir=ceph\\@/a", &options);
	assert_false(options.lowers[0].ceph);
	assert_string_equal(options.lowers[0].path, "ceph@/a");
}

TEST(limits_take_the_units_of_podman_and_tmpfs)
{
	static const char *const sizes[] = {
		"2147483648", "2097152k", "2048M", "2g", "2GB", "2GiB"
	};

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		autooptions struct options options;
		char text[64];

		snprintf(text, sizeof(text), "lowerdir=l,ro,inodes=2k,size=%s", sizes[i]);
		parse(text, &options);
		assert_int_equal(options.size, 2ULL << 30);
		assert_int_equal(options.inodes, 2048);
	}
}

TEST(settings_have_defaults_and_take_values)
{
	autooptions struct options plain, set;

	parse("lowerdir=l", &plain);
	assert_string_equal(plain.tenant, "default");
	assert_true(plain.bpf == BPF_AUTO && plain.cow == COW_BLOCK && plain.share == SHARE_AUTO);
	assert_false(plain.allow_other || plain.security || plain.ceph_conf || plain.ceph_id);

	parse("lowerdir=l,tenant=a,tenant=web-1,bpf=off,cow=file,share=none,allow_other,ceph_conf=/c,"
	      "ceph_id=i,ceph_keyring=/k\\,1,ceph_fs=f,context=\"s0:c1,c2\",fscontext=x",
	      &set);
	assert_string_equal(set.tenant, "web-1");
	assert_true(set.bpf == BPF_OFF && set.cow == COW_FILE && set.share == SHARE_NONE);
	assert_true(set.allow_other);
	assert_string_equal(set.ceph_conf, "/c");
	assert_string_equal(set.ceph_id, "i");
	assert_string_equal(set.ceph_keyring, "/k,1");
	assert_string_equal(set.ceph_fs, "f");
	assert_string_equal(set.security, ",context=\"s0:c1,c2\",fscontext=x");
}

TEST(the_last_of_two_flags_wins)
{
	static const struct {
		const char *text;
		unsigned long flags;
	} rows[] = {
		{ WRITABLE "defaults,nofail,_netdev,x-systemd.after=a", 0 },
		{ WRITABLE "ro,nosuid", MS_RDONLY | MS_NOSUID },
		{ WRITABLE "ro,rw,dev,nodev", MS_NODEV },
		{ "lowerdir=l,rw", MS_RDONLY },
		{ "volume=v", 0 },
		{ "volume=v,ro", MS_RDONLY },
	};

	for (ROWS(rows)) {
		autooptions struct options options;

		parse(row->text, &options);
		check_int(row->text, options.flags, row->flags);
	}
}

TEST(a_refusal_names_its_cause)
{
	static const struct {
		const char *text, *cause;
	} rows[] = {
		{ "", "'lowerdir' is missing" },
		{ "lowerdir", "needs a value" },
		{ "lowerdir=", "empty value" },
		{ "lowerdir=a::b", "empty value" },
		{ "lowerdir=a:", "empty value" },
		{ "lowerdir=a,lowerdir=b", "given twice" },
		{ "lowerdir=ceph@a", "must be absolute" },
		{ "lowerdir=l,upperdir=u", "needs a workdir" },
		{ "lowerdir=l,workdir=w", "needs an upperdir" },
		{ "lowerdir=l,upperdir=ceph@/u,workdir=w", "same filesystem" },
		{ "lowerdir=l,uperdir=u", "unknown option 'uperdir'" },
		{ "lowerdir=l,=x", "unknown option ''" },
		{ "lowerdir=l,a\n\033b", "unknown option 'a??b'" },
		{ "lowerdir=l,bpf=yes", "must be auto, on or off, not 'yes'" },
		{ "volume=", "empty value" },
		{ "volume=a,volume=b", "given twice" },
		{ "volume=ceph@v", "must be absolute" },
		{ "volume=v,lowerdir=l", "'lowerdir' is for unions" },
		{ "upperdir=u,volume=v", "'upperdir' is for unions" },
		{ "volume=v,io_uring", "'io_uring' is for unions" },
		{ "volume=v,workdir=w", "'workdir' is for unions" },
		{ "volume=v,cow=block", "'cow' is for unions" },
		{ "lowerdir=l,share=some", "must be auto, mapped, all or none, not 'some'" },
		{ "volume=v,upper_passthrough", "'upper_passthrough' is for unions" },
		{ "volume=v,size=1G", "'size' is for unions" },
		{ "volume=v,inodes=5", "'inodes' is for unions" },
		{ "lowerdir=l,size=1G", "'size' limits an upper layer, and needs an 'upperdir'" },
		{ "lowerdir=l,inodes=5", "'inodes' limits an upper layer" },
		{ "lowerdir=l,upperdir=u,workdir=w,size=1G,upper_passthrough",
		  "'size' cannot go with 'upper_passthrough'" },
		{ "size=", "such as 500M or 10G, not ''" },
		{ "size=-1", "such as 500M or 10G, not '-1'" },
		{ "size=1.5G", "must be a whole number" },
		{ "size=50%", "must be a whole number" },
		{ "size=8388608T", "must be a whole number" },
		{ "size=99999999999T", "must be a whole number" },
		{ "size=500", "at least 4K, not '500'" },
		{ "inodes=0", "leave it out for no limit" },
		{ "inodes=5MB", "such as 5000 or 100k" },
		{ "volume=v,share=all", "'share' is for unions" },
		{ "volume=v,consistency=weak", "must be strict, close-to-open or exclusive" },
		{ "lowerdir=l,consistency=strict", "'consistency' needs a 'volume'" },
		{ "lowerdir=l,cow=", "must be block" },
		{ "lowerdir=l,tenant=../a", "bad tenant name '../a'" },
		{ "lowerdir=l,tenant=-a", "bad tenant name" },
		{ "lowerdir=l,context=\"a", "wrongly quoted" },
		{ "lowerdir=l,context=\"a\"b", "wrongly quoted" },
		{ "lowerdir=l,context=a\\,suid", "wrongly quoted" },
	};

	for (ROWS(rows)) {
		autooptions struct options options;
		struct error error;

		check_int(row->text, options_parse(row->text, &options, &error), -EINVAL);
		check_mentions(row->text, error.text, row->cause);
	}
}

TEST(the_number_of_lowers_is_limited)
{
	char text[16 + 2 * OPTIONS_MAX_LOWERS], *end = stpcpy(text, "lowerdir=l");
	autooptions struct options most, more;
	struct error error;

	for (int i = 1; i < OPTIONS_MAX_LOWERS; i++)
		end = stpcpy(end, ":l");
	parse(text, &most);
	assert_int_equal(most.lower_count, OPTIONS_MAX_LOWERS);
	stpcpy(end, ":l");
	assert_int_equal(options_parse(text, &more, &error), -E2BIG);
}

static bool is_prefix(void *options, size_t outer, size_t inner)
{
	const char *path = options_layer(options, outer)->path;

	return !strncmp(path, options_layer(options, inner)->path, strlen(path));
}

TEST(only_lowers_may_overlap)
{
	static const struct {
		const char *text, *cause;
	} rows[] = {
		{ "lowerdir=l:l:l/a,upperdir=u,workdir=w", "" },
		{ "lowerdir=a:l,upperdir=l/u,workdir=w", "upperdir l/u is inside lowerdir l" },
		{ "lowerdir=w/l,upperdir=u,workdir=w", "lowerdir w/l is inside workdir w" },
		{ "lowerdir=l,upperdir=u,workdir=u", "workdir u is inside upperdir u" },
	};

	for (ROWS(rows)) {
		autooptions struct options options;
		struct error error = { "" };

		parse(row->text, &options);
		check_int(row->text, options_check_overlap(&options, is_prefix, &options, &error),
			  *row->cause ? -EINVAL : 0);
		check_mentions(row->text, error.text, row->cause);
	}
}

int main(void)
{
	const struct CMUnitTest options[] = {
		cmocka_unit_test(layers_are_split_and_unescaped),
		cmocka_unit_test(an_escape_makes_the_ceph_prefix_part_of_a_local_path),
		cmocka_unit_test(limits_take_the_units_of_podman_and_tmpfs),
		cmocka_unit_test(settings_have_defaults_and_take_values),
		cmocka_unit_test(the_last_of_two_flags_wins),
		cmocka_unit_test(a_refusal_names_its_cause),
		cmocka_unit_test(the_number_of_lowers_is_limited),
		cmocka_unit_test(only_lowers_may_overlap),
	};

	return cmocka_run_group_tests(options, NULL, NULL);
}
