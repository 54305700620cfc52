/* SPDX-License-Identifier: Apache-2.0 */
/* A test's own directory, and files in it. Any error fails the test. */
#ifndef UNIT_SCRATCH_H
#define UNIT_SCRATCH_H

#include <stddef.h>
#include <stdint.h>

/* cmocka's set-up and tear-down. Between them the working directory is a new, empty one. */
int scratch_enter(void **state);
int scratch_leave(void **state);

#define scratch_test(test) cmocka_unit_test_setup_teardown(test, scratch_enter, scratch_leave)

void scratch_write(const char *path, const void *bytes, size_t size);
/* Remove all that is in @dir. */
void scratch_empty(const char *dir);

struct scratch_usage {
	size_t names;
	uint64_t bytes; /* the sum of their sizes */
};

/* Of what is directly in @dir. */
struct scratch_usage scratch_usage(const char *dir);
size_t scratch_open_fds(void);

#endif
