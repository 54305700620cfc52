// SPDX-License-Identifier: Apache-2.0
#include "control/pressure.h"

#include <malloc.h>
#include <sys/param.h>

#include "base/memory.h"
#include "control/mount.h"

#define PERIOD_MS 1000U
#define BACKOFF_MAX 6

static bool is_relieved(void *context)
{
	const struct tenant *tenant = context;

	return !memory_exceeds(memory_sample(), tenant->config.memory_low);
}

/* A clone's own pages go first: they come back from the tenant's, and those only from a disk. */
static void relieve(struct tenant *tenant)
{
	malloc_trim(0);
	for (struct mount *mount = NULL; (mount = mount_next_served(tenant, mount));)
		if (!is_relieved(tenant))
			union_drop_duplicates(mount->fs);
	if (!is_relieved(tenant))
		cache_shed(tenant->cache, is_relieved, tenant);
}

unsigned int pressure_watch(struct tenant *tenant)
{
	struct pressure *pressure = &tenant->pressure;
	unsigned int period = PERIOD_MS << pressure->backoff;

	if (!memory_exceeds(memory_sample(), tenant->config.memory_high)) {
		pressure->backoff = 0;
		return PERIOD_MS;
	}
	relieve(tenant);
	pressure->reliefs++;
	/* If the memory is not ours to free, dropping pages that are in use only adds reads. */
	pressure->backoff = is_relieved(tenant) ? 0 : MIN(pressure->backoff + 1, BACKOFF_MAX);
	return pressure->backoff ? period : PERIOD_MS;
}
