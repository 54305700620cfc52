// SPDX-License-Identifier: Apache-2.0
#include "host/memory.h"

#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/path.h"
#include "host/cgroup.h"

#define TIGHT_LIMIT (512 << 20)
#define TIGHT_THRESHOLD (128 << 10)
/* About where glibc moves it by itself, once whole objects have been read from Ceph. */
#define ROOMY_THRESHOLD (8 << 20)

/* A cgroup's use includes its page cache, which counts against its limit. */
static struct memory sample_cgroup(void)
{
	struct memory tightest = { .limit = UINT64_MAX };
	char dir[PATH_MAX];

	if (cgroup_own_dir(dir))
		return tightest;
	for (; path_below(cgroup_root(), dir); *strrchr(dir, '/') = 0) {
		uint64_t max = cgroup_read_number(dir, "memory.max");
		uint64_t high = cgroup_read_number(dir, "memory.high");
		uint64_t limit = MIN(max, high), used;

		if (limit >= tightest.limit)
			continue;
		used = cgroup_read_number(dir, "memory.current");
		if (used != UINT64_MAX)
			tightest = (struct memory){ used, limit, used, true };
	}
	return tightest;
}

static uint64_t meminfo_field(const char *text, const char *name)
{
	const char *field = strstr(text, name);

	return field ? strtoull(field + strlen(name), NULL, 10) << 10 : 0;
}

/* A healthy host has nothing free, so the cache that the kernel could reclaim does not count. */
static struct memory sample_host(void)
{
	char text[512];
	uint64_t total, available, unused;

	path_read("/proc/meminfo", text, sizeof(text));
	total = meminfo_field(text, "MemTotal:");
	unused = meminfo_field(text, "MemFree:");
	available = meminfo_field(text, "MemAvailable:");
	return (struct memory){ total - MIN(available, total), total, total - MIN(unused, total),
				false };
}

struct memory memory_sample(void)
{
	struct memory cgroup = sample_cgroup(), host = sample_host();

	return cgroup.limit < host.limit ? cgroup : host;
}

/*
 * Each thread's arena keeps some of the largest buffers that it has freed. That saves page faults,
 * but adds up to tens of MiB which the kernel cannot reclaim.
 */
void memory_fit_heap(uint64_t limit)
{
	static atomic_bool was_tight;
	bool is_tight = limit < TIGHT_LIMIT;

	if (atomic_exchange(&was_tight, is_tight) == is_tight)
		return;
	mallopt(M_MMAP_THRESHOLD, is_tight ? TIGHT_THRESHOLD : ROOMY_THRESHOLD);
	mallopt(M_TRIM_THRESHOLD, is_tight ? TIGHT_THRESHOLD : ROOMY_THRESHOLD);
}
