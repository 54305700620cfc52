// SPDX-License-Identifier: Apache-2.0
/* The spellings here are those of docs/internals/format.md. Changing one changes the format. */
#include "check.h"
#include "layer/marker.h"

TEST(reserved_names_are_escaped)
{
	static const struct {
		const char *name, *stored;
	} rows[] = {
		{ "a+", "a+" },
		{ ".wh.a", ".wh.a" },
		{ ".wh..wh..opq", ".wh..wh..opq" },
		{ ".snapshot", ".snapshot" },
		{ ".snap+a", ".snap+a" },
		{ ".snap", ".snap+" },
		{ ".snap++", ".snap+++" },
		{ ".wh..wh.tenantfs", ".wh..wh.tenantfs+" },
	};
	char text[NAME_MAX + 1];

	for (ROWS(rows)) {
		check_int(row->name, marker_encode_name(row->name, text), 0);
		check_text(row->name, text, row->stored);
		check_int(row->name, marker_decode_name(row->stored, text), true);
		check_text(row->name, text, row->name);
	}
	assert_false(marker_decode_name(".snap", text));
	assert_false(marker_decode_name(".wh..wh.tenantfs", text));
}

TEST(reserved_xattrs_are_escaped)
{
	static const struct {
		const char *name, *stored;
	} rows[] = {
		{ "user.a", "user.a" },
		{ "user.overlay", "user.overlay" },
		{ "security.capability", "security.capability" },
		{ "system.posix_acl_access", "system.posix_acl_access" },
		{ "trusted.overlay.opaque", "trusted.overlay.overlay.opaque" },
		{ "user.overlay.overlay.a", "user.overlay.overlay.overlay.a" },
		{ "user.fuseoverlayfs.opaque", "user.fuseoverlayfs.fuseoverlayfs.opaque" },
	};
	static const char *const hidden[] = { "trusted.overlay.opaque", "user.overlay.redirect",
					      "user.fuseoverlayfs.opaque", "ceph.quota.max_bytes",
					      "system.nfs4_acl" };
	char text[XATTR_NAME_MAX + 1];

	for (ROWS(rows)) {
		check_int(row->name, marker_encode_xattr(row->name, text), 0);
		check_text(row->name, text, row->stored);
		check_int(row->name, marker_decode_xattr(row->stored, text), true);
		check_text(row->name, text, row->name);
	}
	for (ROWS(hidden))
		check_int(*row, marker_decode_xattr(*row, text), false);
	assert_int_equal(marker_encode_xattr("ceph.quota.max_bytes", text), -EOPNOTSUPP);
}

/* @prefix, followed by escapes up to @length. */
static const char *padded(const char *prefix, size_t length)
{
	static char text[2 * NAME_MAX];

	memset(text, '+', length);
	text[length] = 0;
	return memcpy(text, prefix, strlen(prefix));
}

TEST(a_name_is_refused_and_never_cut_if_its_escape_does_not_fit)
{
	char text[NAME_MAX + 1];

	assert_ok(marker_encode_name(padded("a", NAME_MAX), text));
	assert_ok(marker_encode_name(padded(".snap", NAME_MAX - 1), text));
	assert_int_equal(marker_encode_name(padded("a", NAME_MAX + 1), text), -ENAMETOOLONG);
	assert_int_equal(marker_encode_name(padded(".snap", NAME_MAX), text), -ENAMETOOLONG);
	assert_ok(marker_encode_xattr(padded("user.overlay.", 247), text));
	assert_int_equal(marker_encode_xattr(padded("user.overlay.", 248), text), -ERANGE);
	assert_true(marker_check_redirect(padded("/", 1 + NAME_MAX), 1 + NAME_MAX));
	assert_false(marker_check_redirect(padded("/", 2 + NAME_MAX), 2 + NAME_MAX));
}

struct text {
	const char *bytes;
	size_t length;
};

TEST(a_redirect_cannot_leave_its_layer)
{
	static const char *const good[] = { "a", "...", ".a", "/a", "/a/b c/..d" };
	static const struct text bad[] = {
		{ BYTES("") },	   { BYTES(".") },    { BYTES("..") },	    { BYTES("/") },
		{ BYTES("a/b") },  { BYTES("/a/") },  { BYTES("//a") },	    { BYTES("/..") },
		{ BYTES("/./a") }, { BYTES("a\0b") }, { BYTES("/a/../b") },
	};

	for (ROWS(good))
		check_int(*row, marker_check_redirect(*row, strlen(*row)), true);
	for (ROWS(bad))
		check_int(row->bytes, marker_check_redirect(row->bytes, row->length), false);
}

TEST(a_number_is_plain_decimal)
{
	static const struct text bad[] = {
		{ BYTES("") },	 { BYTES("-1") },  { BYTES("+1") },  { BYTES(" 1") },
		{ BYTES("1x") }, { BYTES("1\n") }, { BYTES("1\0") }, { BYTES("2147483648") },
	};
	uint32_t number;

	assert_true(marker_parse_number(BYTES("0"), &number) && number == 0);
	assert_true(marker_parse_number(BYTES("2147483647"), &number) && number == INT32_MAX);
	for (ROWS(bad))
		check_int(row->bytes, marker_parse_number(row->bytes, row->length, &number), false);
}

TEST(a_time_is_seconds_and_nanoseconds)
{
	static const struct {
		const char *text;
		struct timespec time;
	} rows[] = {
		{ "0.000000000", { 0, 0 } },
		{ "1700000000.000000005", { 1700000000, 5 } },
		{ "-1.999999999", { -1, 999999999 } },
		{ "-9223372036854775808.000000000", { INT64_MIN, 0 } },
	};
	static const char *const bad[] = {
		"", "1", "1.", ".1", "1.-1", "1.1000000000", "1.1 ", "9223372036854775808.0"
	};
	struct timespec time;

	for (ROWS(rows)) {
		check_text(row->text, marker_format_time(row->time).text, row->text);
		check_int(row->text, marker_parse_time(row->text, strlen(row->text), &time), true);
		assert_memory_equal(&time, &row->time, sizeof(time));
	}
	for (ROWS(bad))
		check_int(*row, marker_parse_time(*row, strlen(*row), &time), false);
}

TEST(an_origin_is_a_size_a_time_and_an_absolute_path)
{
	static const char *const bad[] = { "",		"5",	     "5 1.0",
					   "5 1.0 ",	"5 1.0 a",   "5 1.0 /../a",
					   "-5 1.0 /a", "5  1.0 /a", "5 1 /a" };
	autofree char *text = marker_format_origin(&(struct origin){ 5, { -2, 3 }, "/a b/c\n" });
	struct origin origin;

	assert_string_equal(text, "5 -2.000000003 /a b/c\n");
	assert_true(marker_parse_origin(text, strlen(text), &origin));
	assert_true(origin.size == 5 && origin.mtime.tv_sec == -2 && origin.mtime.tv_nsec == 3);
	assert_string_equal(origin.path, "/a b/c\n");
	assert_false(marker_parse_origin(BYTES("5 1.0 /a\0b"), &origin));
	for (ROWS(bad))
		check_int(*row, marker_parse_origin(*row, strlen(*row), &origin), false);
}

int main(void)
{
	const struct CMUnitTest marker[] = {
		cmocka_unit_test(reserved_names_are_escaped),
		cmocka_unit_test(reserved_xattrs_are_escaped),
		cmocka_unit_test(a_name_is_refused_and_never_cut_if_its_escape_does_not_fit),
		cmocka_unit_test(a_redirect_cannot_leave_its_layer),
		cmocka_unit_test(a_number_is_plain_decimal),
		cmocka_unit_test(a_time_is_seconds_and_nanoseconds),
		cmocka_unit_test(an_origin_is_a_size_a_time_and_an_absolute_path),
	};

	return cmocka_run_group_tests(marker, NULL, NULL);
}
