/* SPDX-License-Identifier: Apache-2.0 */
/* What the fuzz targets share. They state their properties with assert(). */
#ifndef FUZZ_FUZZ_H
#define FUZZ_FUZZ_H

#undef NDEBUG
#include <assert.h>
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/error.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The input, with a NUL after it. The caller frees it. */
static inline char *fuzz_text(const uint8_t *data, size_t size)
{
	char *text = calloc(1, size + 1);

	assert(text);
	return memcpy(text, data, size);
}

/* A refusal is one line of printable text. */
static inline void fuzz_check_refusal(int err, const struct error *error)
{
	assert(err < 0 && *error->text);
	for (const char *at = error->text; *at; at++)
		assert((unsigned char)*at >= ' ' && *at != 0x7f);
}

#endif
