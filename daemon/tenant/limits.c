// SPDX-License-Identifier: Apache-2.0
#include "tenant/limits.h"

#include <assert.h>
#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "base/path.h"
#include "base/throttle.h"
#include "host/cgroup.h"
#include "host/cpus.h"
#include "host/memory.h"
#include "tenant/mount/mount.h"

/*
 * The kernel cannot reclaim these, so each gets a share of the memory limit. An entry takes about
 * 1 KiB in the maps and the library together.
 */
#define MEMORY_PER_MAP_ENTRY 8192
#define INLINE_SHARE 16
#define TMPFS_SHARE 4
#define JOURNAL_SHARE 16
#define OUTBOX_SHARE 16
#define BACKLOG_SHARE 4

/*
 * memory.high, because a cgroup over it is slowed down and never killed, and a successor would only
 * be killed in its turn.
 */
static const struct {
	const char *file, *none;
} controls[] = {
	[CONFIG_CPUS] = { "cpuset.cpus", "" },
	[CONFIG_CPU_WEIGHT] = { "cpu.weight", "100" },
	[CONFIG_MEMORY_LIMIT] = { "memory.high", "max" },
};

/*
 * Before the daemon first writes a file of the cgroup, it notes the cgroup and what the file held
 * under the same name in the run-time directory, where a successor finds it too.
 */
static int note_control(struct tenant *tenant, size_t key)
{
	autofree char *path = path_join(tenant->cgroup.dir, controls[key].file);
	char note[PATH_MAX + CONFIG_CPUS_SIZE], *value;

	if (!faccessat(tenant->run_fd, controls[key].file, F_OK, 0))
		return 0;
	if (!path)
		return -ENOMEM;
	value = stpcpy(stpcpy(note, tenant->cgroup.dir), "\n");
	path_read(path, value, CONFIG_CPUS_SIZE - 1);
	value[strcspn(value, "\n")] = 0;
	return path_replace(tenant->run_fd, controls[key].file, note, strlen(note));
}

static void restore_control(struct tenant *tenant, size_t key)
{
	autofree char *path = path_join(tenant->run_path, controls[key].file);
	char note[PATH_MAX + CONFIG_CPUS_SIZE], *value = note, all[CONFIG_CPUS_SIZE];
	const char *dir;
	int err;

	if (!path || path_read(path, note, sizeof(note)) <= 0)
		return;
	dir = strsep(&value, "\n");
	err = cgroup_write(dir, controls[key].file, value && *value ? value : controls[key].none);
	/* The CPUs of a cgroup that has processes cannot be unset. */
	if (err == -ENOSPC && path_read("/sys/devices/system/cpu/possible", all, sizeof(all)) > 0)
		cgroup_write(dir, controls[key].file, all);
	unlink(path);
}

static int write_control(struct tenant *tenant, const struct config *config, enum config_key key,
			 bool is_set, struct error *error)
{
	char text[CONFIG_NUMBER_SIZE];
	int err;

	if (!is_set) {
		restore_control(tenant, key);
		return 0;
	}
	err = *tenant->cgroup.dir ? note_control(tenant, key) : 0;
	if (err)
		return error_errno(error, err, "%s/%s", tenant->run_path, controls[key].file);
	return tenant_cgroup_set(&tenant->cgroup, controls[key].file,
				 config_format(config, key, text), error);
}

static uint64_t memory_limit(void)
{
	struct memory memory = memory_sample();

	return memory.of_cgroup ? memory.limit : UINT64_MAX;
}

void limits_restore(struct tenant *tenant)
{
	for (size_t key = 0; key < ARRAY_SIZE(controls); key++)
		restore_control(tenant, key);
}

uint64_t limits_open(struct limits *limits, struct tenant *tenant, const struct config *config)
{
	struct error ignored;

	limits_restore(tenant);
	*limits = (struct limits){ tenant, .memory = UINT64_MAX };
	sched_getaffinity(0, sizeof(limits->first_cpus), &limits->first_cpus);
	write_control(tenant, config, CONFIG_MEMORY_LIMIT, config->memory_limit, &ignored);
	return memory_limit();
}

uint32_t limits_map_entries(const struct config *config, uint64_t memory)
{
	return MAX(MIN(config->map_entries, memory / MEMORY_PER_MAP_ENTRY), 1);
}

void limits_refit(struct limits *limits, const struct config *config)
{
	struct tenant *tenant = limits->tenant;
	uint64_t memory = memory_limit();
	/* Unlike a cgroup's limit, this one can be kept on any host. */
	uint64_t allowed = MIN(memory, config->memory_limit ?: UINT64_MAX);

	cache_set_limit(tenant->cache, config->cache_size, memory / TMPFS_SHARE);
	cluster_fit(&tenant->cluster, memory);
	memory_fit_heap(memory);
	tenant->journal_room.limit = MIN(config->journal_size, memory / JOURNAL_SHARE);
	tenant->staged_room.limit = MIN(config->backlog_size, allowed / BACKLOG_SHARE);
	posting_fit_room(&tenant->posting_room, tenant->config.outbox_size, allowed / OUTBOX_SHARE);
	if (tenant->fb && memory != limits->memory)
		fusebpf_set_budget(tenant->fb, limits_map_entries(config, memory),
				   memory / INLINE_SHARE);
	limits->memory = memory;
}

/* Affinity does nearly all that a cpuset would, so a host need not have that controller. */
static int apply_cpus(struct limits *limits, const struct config *config, struct error *error)
{
	cpu_set_t cpus = limits->first_cpus;
	int err;

	write_control(limits->tenant, config, CONFIG_CPUS, *config->cpus, error);
	if (*config->cpus)
		cpus_parse(config->cpus, &cpus);
	err = cpus_confine(&cpus);
	if (!err || !*config->cpus)
		return 0;
	if (err == -EINVAL)
		return error_set(error, err, "the daemon may not use all of those CPUs");
	return error_errno(error, err, "cannot confine the daemon's threads");
}

int limits_apply(struct limits *limits, const struct config *config, enum config_key key,
		 struct error *error)
{
	struct tenant *tenant = limits->tenant;
	int err;

	switch (key) {
	case CONFIG_CPUS:
		return apply_cpus(limits, config, error);
	case CONFIG_CPU_WEIGHT:
		return write_control(tenant, config, key, config->cpu_weight, error);
	case CONFIG_MEMORY_LIMIT:
		err = write_control(tenant, config, key, config->memory_limit, error);
		limits_refit(limits, config);
		return err;
	case CONFIG_CACHE_SIZE:
	case CONFIG_BACKLOG_SIZE:
		limits_refit(limits, config);
		return 0;
	case CONFIG_CEPH_BYTES:
		throttle_set_rate(THROTTLE_BYTES, config->ceph_bytes_per_second);
		return 0;
	case CONFIG_CEPH_OPS:
		throttle_set_rate(THROTTLE_OPS, config->ceph_ops_per_second);
		return 0;
	default:
		assert(key == CONFIG_ACCOUNTING);
		accounts_switch(&tenant->accounts, config->accounting);
		mount_update_accounts(tenant);
		return 0;
	}
}
