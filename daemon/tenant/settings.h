/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The settings that change while the daemon runs: by its configuration file, or by tenantctl, whose
 * changes a successor finds in the run-time directory. For each key the later change holds.
 */
#ifndef TENANT_SETTINGS_H
#define TENANT_SETTINGS_H

#include <sys/stat.h>

#include "tenant/limits.h"

struct settings {
	struct tenant *tenant;
	pthread_mutex_t lock; /* taken before those of the tenant, the meter and the cache */
	struct limits limits; /* lock */
	struct config file, current; /* lock */
	unsigned int overridden; /* lock; a bit for each key that tenantctl has set */
	struct error unenforced[CONFIG_LIVE_KEYS]; /* lock; empty if it is in effect */
	struct error file_problem; /* lock; why the file is not, or not all, in effect */
	struct stat last_read, last_seen; /* lock; of the file */
};

/* Read the file into tenant.config. After an error, what that held before applies. */
int settings_load(struct settings *settings, struct tenant *tenant, struct error *error);
/* Once the run-time directory is locked, add what tenantctl told an earlier daemon. */
void settings_inherit(struct settings *settings);
/* Put them into effect, as far as the host allows. */
void settings_start(struct settings *settings);
/* Unless it is @for_good, what tenantctl has set stays for the next daemon. */
void settings_close(struct settings *settings, bool for_good);

/* @changes are lines of KEY=VALUE. Either all of them take effect, or none. */
int settings_change(struct settings *settings, const char *changes, struct error *error);
/* Read the file again. An error may leave part of it in effect. */
int settings_reload(struct settings *settings, struct error *error);
/* Call it every second or so. It notices changes to the file and to cgroups. */
void settings_watch(struct settings *settings);
/* An error if any setting is not in effect. Otherwise the text of @error is empty. */
int settings_check(struct settings *settings, struct error *error);

#endif
