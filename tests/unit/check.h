/* SPDX-License-Identifier: Apache-2.0 */
/* cmocka, with checks that name the row of a table that failed. */
#ifndef UNIT_CHECK_H
#define UNIT_CHECK_H

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#include "base/cleanup.h"

#define TEST(name) static void name([[maybe_unused]] void **state)
/* for (ROWS(table)) points @row at each element. */
#define ROWS(table)                        \
	typeof(&(table)[0]) row = table;   \
	row < (table) + ARRAY_SIZE(table); \
	row++
/* A literal that may hold NULs, and its length. */
#define BYTES(literal) literal, sizeof(literal) - 1

#define assert_ok(call) assert_int_equal(call, 0)

#define check_int(label, actual, expected)                                                        \
	do {                                                                                      \
		intmax_t actual_ = (actual), expected_ = (expected);                              \
		if (actual_ != expected_)                                                         \
			fail_msg("'%s': %s is %jd, not %jd", label, #actual, actual_, expected_); \
	} while (0)

#define check_text(label, actual, expected)                                          \
	do {                                                                         \
		if (strcmp(actual, expected) != 0)                                   \
			fail_msg("'%s': '%s' is not '%s'", label, actual, expected); \
	} while (0)

#define check_mentions(label, text, part)                                     \
	do {                                                                  \
		if (!strstr(text, part))                                      \
			fail_msg("'%s': '%s' lacks '%s'", label, text, part); \
	} while (0)

#endif
