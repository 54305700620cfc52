/* SPDX-License-Identifier: Apache-2.0 */
/* How much one import may unpack. docs/internals/image-store.md states the limits. */
#ifndef IMAGES_BUDGET_H
#define IMAGES_BUDGET_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

#define BUDGET_ENTRIES 2000000

struct budget {
	uint64_t max_size; /* 0: it follows from @input */
	uint64_t max_entries;
	uint64_t input; /* the size of what was given, as it was given */
	uint64_t size, entries, metadata; /* spent */
	uint64_t padding; /* zeros that would be stored around the data of sparse files */
	uint64_t holes; /* of @size, the long runs of zeros, which take no room */
};

/* Whether @more bytes could still fit, which unless there is a @max_size may all be zeros. */
int budget_check(const struct budget *budget, uint64_t more, struct error *error);
int budget_spend(struct budget *budget, const char *bytes, size_t size, struct error *error);
int budget_pad(struct budget *budget, uint64_t bytes, struct error *error);
/* For what stays in memory. */
int budget_keep(struct budget *budget, uint64_t entries, uint64_t bytes, struct error *error);

/* For the maker of an archive: how much of it an import is sure to take for runs of zeros. */
struct hole_count {
	uint64_t bytes;
	bool is_in_run; /* clear it when other bytes come between two calls */
};

void budget_count_holes(struct hole_count *count, const char *bytes, size_t size);
/* The least size of an archive that unpacks to @size bytes, and needs none of the allowance. */
uint64_t budget_least_input(uint64_t size, uint64_t holes);

#endif
