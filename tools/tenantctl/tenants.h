/* SPDX-License-Identifier: Apache-2.0 */
/* Finding tenants' daemons, and asking them. */
#ifndef TENANTCTL_TENANTS_H
#define TENANTCTL_TENANTS_H

#include <jansson.h>
#include <sys/types.h>

#include "base/cleanup.h"
#include "base/message.h"

#define autojson cleanup(json_decrefp)

int tenants_fetch(const char *tenant, enum message_kind kind, json_t **report, struct error *error);
int tenants_fetch_all(enum message_kind kind, json_t *reports, struct error *error);
/* Of a mount in a report of status. */
dev_t tenants_device(json_t *mount);
/*
 * Have the daemon behind @mountpoint run a job on it, and show the progress. The job's errors start
 * with @label. @paths may be NULL.
 */
int tenants_run_job(const char *mountpoint, const char *label, enum message_kind kind,
		    const char *paths, struct error *error);

#endif
