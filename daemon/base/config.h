/* SPDX-License-Identifier: Apache-2.0 */
/* A tenant's configuration file. */
#ifndef BASE_CONFIG_H
#define BASE_CONFIG_H

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

struct config {
	char cache_dir[PATH_MAX]; /* empty for the default */
	char log_file[PATH_MAX]; /* empty for syslog */
	uint64_t cache_size;
	uint64_t catalog_memory;
	uint64_t memory_low, memory_high; /* in percent */
	uint64_t map_entries;
	uint64_t map_withdrawals;
	uint64_t map_inline_size;
	uint64_t threads;
};

/* A missing file gives the defaults. */
int config_load(const char *tenant, struct config *config, struct error *error);
/* @file names @text in messages. */
int config_parse(const char *file, const char *text, size_t length, struct config *config,
		 struct error *error);

#endif
