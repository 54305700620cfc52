// SPDX-License-Identifier: Apache-2.0
#include "tenant/pressure.h"

#include <malloc.h>
#include <sys/param.h>

#include "host/memory.h"
#include "tenant/mount/mount.h"

#define PERIOD_MS 1000U
#define BACKOFF_MAX 6
#define TRIM_TURNS 10

static bool is_above(uint64_t percent)
{
	return memory_excess(memory_sample(), percent);
}

/* By what is occupied, since on a host dropping pages does not lower what is used. */
static bool is_relieved(void *goal)
{
	return memory_sample().occupied <= *(uint64_t *)goal;
}

/*
 * The process that drops them holds the connection, and may wait for a read. Should the daemon die
 * just then with no successor, nothing would answer that read or end the connection.
 */
static bool may_drop_pages(const struct mount *mount)
{
	return mount->fs && !mount->is_unkept && mount->tenant->keeper.pid;
}

/* A clone's own pages go first: they come back from the tenant's, and those only from a disk. */
static void relieve(struct tenant *tenant)
{
	struct memory memory = memory_sample();
	uint64_t excess = memory_excess(memory, tenant->config.memory_low);
	uint64_t goal = memory.occupied - MIN(excess, memory.occupied);

	malloc_trim(0);
	for (struct mount *mount = NULL; (mount = mount_next_served(tenant, mount));)
		if (may_drop_pages(mount) && !is_relieved(&goal))
			union_drop_duplicates(mount->fs);
	if (!is_relieved(&goal))
		cache_reclaim(tenant->cache, is_relieved, &goal);
}

unsigned int pressure_watch(void *context)
{
	struct pressure *pressure = context;
	struct tenant *tenant = pressure->tenant;
	unsigned int period = PERIOD_MS << pressure->backoff;

	if (is_above(tenant->config.memory_high)) {
		relieve(tenant);
		pressure->reliefs++;
	} else if (!(++pressure->turns % TRIM_TURNS)) {
		/* Or the heap would stay at the size of its worst moment. */
		malloc_trim(0);
	}
	/* If the memory is not ours to free, dropping pages that are in use only adds reads. */
	pressure->backoff =
		is_above(tenant->config.memory_high) ? MIN(pressure->backoff + 1, BACKOFF_MAX) : 0;
	return pressure->backoff ? period : PERIOD_MS;
}
