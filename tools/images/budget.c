// SPDX-License-Identifier: Apache-2.0
#include "budget.h"

#include <errno.h>
#include <sys/param.h>

#include "tar.h"

/* Real layers expand 2 to 10 times. The allowance is for a small one with a repetitive file. */
#define ALLOWANCE (1ULL << 30)
#define RATIO 100
/* Zeros cost only time. No single pass of gzip or zstd shrinks them by more than this. */
#define ZERO_RATIO 32768
#define HOLE_SIZE (64 << 10)
#define METADATA_PER_ENTRY 128
#define LEAST_METADATA (64ULL << 20)

static int check_limit(uint64_t spent, uint64_t more, uint64_t limit, struct error *error)
{
	if (more <= limit && spent <= limit - more)
		return 0;
	return error_set(error, -EFBIG,
			 "the archive unpacks to more than the limit of %ju bytes; see --max-size",
			 (uintmax_t)limit);
}

int budget_check(const struct budget *budget, uint64_t more, struct error *error)
{
	uint64_t spent = budget->size + budget->padding;

	if (budget->max_size)
		return check_limit(spent, more, budget->max_size, error);
	return check_limit(spent, more, ALLOWANCE + ZERO_RATIO * budget->input, error) ?:
		       check_limit(spent - budget->holes, 0, ALLOWANCE + RATIO * budget->input,
				   error);
}

int budget_spend(struct budget *budget, const char *bytes, size_t size, struct error *error)
{
	for (size_t at = 0; at + HOLE_SIZE <= size; at += HOLE_SIZE)
		budget->holes += tar_is_zero(bytes + at, HOLE_SIZE) ? HOLE_SIZE : 0;
	budget->size += size;
	return budget_check(budget, 0, error);
}

int budget_pad(struct budget *budget, uint64_t bytes, struct error *error)
{
	int err = budget_check(budget, bytes, error);

	budget->padding += bytes;
	return err ?: budget_check(budget, 0, error);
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

/* An import's pieces may lie across these, so the first of each run does not count. */
void budget_count_holes(struct hole_count *count, const char *bytes, size_t size)
{
	for (size_t at = 0; at + HOLE_SIZE <= size; at += HOLE_SIZE) {
		bool is_zero = tar_is_zero(bytes + at, HOLE_SIZE);

		if (is_zero && count->is_in_run)
			count->bytes += HOLE_SIZE;
		count->is_in_run = is_zero;
	}
	if (size % HOLE_SIZE)
		count->is_in_run = false;
}

uint64_t budget_least_input(uint64_t size, uint64_t holes)
{
	return MAX(howmany(size - holes, RATIO), howmany(size, ZERO_RATIO));
}
