/* SPDX-License-Identifier: Apache-2.0 */
/* A tenant's settings, and its configuration file. */
#ifndef PROTO_CONFIG_H
#define PROTO_CONFIG_H

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

#define CONFIG_CPUS_SIZE 256
#define CONFIG_NUMBER_SIZE 24

struct config {
	char cache_dir[PATH_MAX]; /* empty for the default */
	char log_file[PATH_MAX]; /* empty for syslog */
	char cgroup[PATH_MAX]; /* empty for one that the daemon makes */
	char containers_cgroup[PATH_MAX]; /* empty for the root */
	uint64_t catalog_memory;
	uint64_t memory_low, memory_high; /* in percent */
	uint64_t map_entries;
	uint64_t map_withdrawals;
	uint64_t map_inline_size;
	uint64_t outbox_size;
	uint64_t threads;
	uint64_t poll_microseconds;
	uint64_t failover, journal_size;

	uint64_t cache_size, backlog_size;
	uint64_t accounting;
	/* These are empty or 0 for none. */
	char cpus[CONFIG_CPUS_SIZE];
	uint64_t cpu_weight;
	uint64_t memory_limit;
	uint64_t ceph_bytes_per_second, ceph_ops_per_second;
};

enum config_key {
	/* Those that can change while the daemon runs come first. */
	CONFIG_CPUS,
	CONFIG_CPU_WEIGHT,
	CONFIG_MEMORY_LIMIT,
	CONFIG_CACHE_SIZE,
	CONFIG_BACKLOG_SIZE,
	CONFIG_CEPH_BYTES,
	CONFIG_CEPH_OPS,
	CONFIG_ACCOUNTING,
	CONFIG_LIVE_KEYS,

	CONFIG_CACHE_DIR = CONFIG_LIVE_KEYS,
	CONFIG_LOG_FILE,
	CONFIG_CGROUP,
	CONFIG_CONTAINERS_CGROUP,
	CONFIG_CATALOG_MEMORY,
	CONFIG_MEMORY_LOW,
	CONFIG_MEMORY_HIGH,
	CONFIG_MAP_ENTRIES,
	CONFIG_MAP_WITHDRAWALS,
	CONFIG_MAP_INLINE_SIZE,
	CONFIG_OUTBOX_SIZE,
	CONFIG_THREADS,
	CONFIG_POLL,
	CONFIG_FAILOVER,
	CONFIG_JOURNAL_SIZE,
	CONFIG_KEYS
};

void config_path(const char *tenant, char path[PATH_MAX]);
/* A missing file gives the defaults. */
int config_load(const char *tenant, struct config *config, struct error *error);
/* @file names @text in messages. */
int config_parse(const char *file, const char *text, size_t length, struct config *config,
		 struct error *error);

const char *config_name(enum config_key key);
/* Returns the key of that name. */
int config_find(const char *name, struct error *error);
int config_set(struct config *config, enum config_key key, const char *value, struct error *error);
/* As config_set() takes it, but empty for a path that is not set. It may be in @text. */
const char *config_format(const struct config *config, enum config_key key,
			  char text[CONFIG_NUMBER_SIZE]);
bool config_equal(const struct config *a, const struct config *b, enum config_key key);
void config_copy(struct config *to, const struct config *from, enum config_key key);
/* A size such as 512M or 2GiB, or else a count such as 5000 or 100k. */
bool config_parse_number(const char *text, bool is_size, uint64_t *number);

#endif
