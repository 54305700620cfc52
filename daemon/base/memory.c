// SPDX-License-Identifier: Apache-2.0
#include "base/memory.h"

#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "base/cleanup.h"

/* Where cgroup v2 is mounted beside v1 instead, it has no memory controller. */
#define CGROUP_ROOT "/sys/fs/cgroup"

static bool read_text(const char *path, char *text, size_t size)
{
	autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t length = fd < 0 ? -1 : read(fd, text, size - 1);

	text[MAX(length, 0)] = 0;
	return length > 0;
}

/* UINT64_MAX for "max", or if there is no such file. */
static uint64_t read_number(const char *cgroup, const char *name)
{
	char path[PATH_MAX + 64], text[32];

	snprintf(path, sizeof(path), CGROUP_ROOT "%s/%s", cgroup, name);
	if (!read_text(path, text, sizeof(text)) || !isdigit((unsigned char)*text))
		return UINT64_MAX;
	return strtoull(text, NULL, 10);
}

/* A cgroup's use includes its page cache, which counts against its limit. */
static struct memory sample_cgroup(void)
{
	struct memory tightest = { .limit = UINT64_MAX };
	char text[PATH_MAX] = "\n", *cgroup, *slash;

	read_text("/proc/self/cgroup", text + 1, sizeof(text) - 1);
	cgroup = strstr(text, "\n0::");
	if (!cgroup)
		return tightest;
	cgroup += strlen("\n0::");
	cgroup[strcspn(cgroup, "\n")] = 0;
	do {
		uint64_t max = read_number(cgroup, "memory.max");
		uint64_t high = read_number(cgroup, "memory.high");
		uint64_t limit = MIN(max, high), used;

		if (limit < tightest.limit &&
		    (used = read_number(cgroup, "memory.current")) != UINT64_MAX)
			tightest = (struct memory){ used, limit, used, true };
		slash = strrchr(cgroup, '/');
		if (slash)
			*slash = 0;
	} while (slash);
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

	read_text("/proc/meminfo", text, sizeof(text));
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
