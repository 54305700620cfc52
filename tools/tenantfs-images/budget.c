// SPDX-License-Identifier: Apache-2.0
#include "budget.h"

#include <errno.h>

/* Real layers expand 2 to 10 times. The allowance is for a small one with a large, empty file. */
#define ALLOWANCE (1ULL << 30)
#define RATIO 100
#define METADATA_PER_ENTRY 128
#define LEAST_METADATA (64ULL << 20)

int budget_check(const struct budget *budget, uint64_t more, struct error *error)
{
	uint64_t limit = budget->max_size ?: ALLOWANCE + RATIO * budget->input;

	if (more <= limit && budget->size + budget->padding <= limit - more)
		return 0;
	return error_set(error, -EFBIG,
			 "the archive unpacks to more than the limit of %ju bytes; see --max-size",
			 (uintmax_t)limit);
}

int budget_spend(struct budget *budget, uint64_t bytes, struct error *error)
{
	int err = budget_check(budget, bytes, error);

	budget->size += bytes;
	return err;
}

int budget_pad(struct budget *budget, uint64_t bytes, struct error *error)
{
	budget->padding += bytes;
	return budget_check(budget, 0, error);
}

int budget_keep(struct budget *budget, uint64_t entries, uint64_t bytes, struct error *error)
{
	uint64_t limit = LEAST_METADATA + METADATA_PER_ENTRY * budget->max_entries;

	budget->entries += entries;
	budget->metadata += bytes;
	if (budget->entries > budget->max_entries)
		return error_set(
			error, -EFBIG,
			"the archive has more than the limit of %ju entries; see --max-entries",
			(uintmax_t)budget->max_entries);
	if (budget->metadata > limit)
		return error_set(
			error, -EFBIG,
			"names, link targets and xattrs take more than the limit of %ju bytes; see --max-entries",
			(uintmax_t)limit);
	return 0;
}
