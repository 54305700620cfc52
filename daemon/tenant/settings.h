/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The settings that change while the daemon runs: by its configuration file, or by tenantctl, whose
 * changes a successor finds in the run-time directory. For each key the later change holds.
 */
#ifndef TENANT_SETTINGS_H
#define TENANT_SETTINGS_H

#include <pthread.h>
#include <sys/stat.h>

#include "proto/config.h"

struct tenant;

/* Lock order: settings.lock > tenant.lock, and the locks of the meter and the cache. */
struct settings {
	pthread_mutex_t lock;
	struct config file, current; /* lock */
	unsigned int overridden; /* lock; a bit for each key that tenantctl has set */
	struct error unenforced[CONFIG_LIVE_KEYS]; /* lock; empty if it is in effect */
	struct error file_problem; /* lock; why the file is not, or not all, in effect */
	struct stat last_read, last_seen; /* lock; of the file */
};

/* Load tenant.config. */
int settings_load(struct tenant *tenant, struct error *error);
/* Once the run-time directory is locked, add what tenantctl told an earlier daemon. */
void settings_inherit(struct tenant *tenant);
/* Put them into effect, as far as the host allows. */
void settings_start(struct tenant *tenant);
/* Unless it is @for_good, what tenantctl has set stays for the next daemon. */
void settings_close(struct tenant *tenant, bool for_good);

/* @changes are lines of KEY=VALUE. Either all of them take effect, or none. */
int settings_change(struct tenant *tenant, const char *changes, struct error *error);
/* Read the file again. An error may leave part of it in effect. */
int settings_reload(struct tenant *tenant, struct error *error);
/* Call it every second or so. It notices changes to the file and to cgroups. */
void settings_watch(struct tenant *tenant);
/* An error if any setting is not in effect. */
int settings_check(struct tenant *tenant, struct error *error);

#endif
