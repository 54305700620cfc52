/* SPDX-License-Identifier: Apache-2.0 */
/* Finding tenants' daemons, and asking them. */
#ifndef TENANTCTL_TENANTS_H
#define TENANTCTL_TENANTS_H

#include <jansson.h>
#include <sys/types.h>

#include "base/cleanup.h"
#include "proto/message.h"

#define autojson cleanup(json_decrefp)

#define TENANTS_TRIES 4

int tenants_fetch(const char *tenant, enum message_kind kind, json_t **report, struct error *error);

/* Asking tenants all at once, so that one that is frozen holds up no other's report. */
struct survey {
	enum message_kind kind;
	const char *only; /* a tenant, or NULL for all that are running */
	unsigned int milliseconds;
	dev_t device; /* unless it is 0, stop at the status that has this mount */
	json_t *reports; /* an array, which is filled in the order of the names */
	json_t *silent; /* NULL, or an array for the names of those that gave no report */
};

/* It fails if any tenant gave no report, and still has those of the others. */
int tenants_survey(const struct survey *survey, struct error *error);

/* Of a mount in a report of status. */
dev_t tenants_device(json_t *mount);
/*
 * Have the daemon behind @mountpoint run a job on it, and show the progress. The job's errors start
 * with @label. @paths may be NULL.
 */
int tenants_run_job(const char *mountpoint, const char *label, enum message_kind kind,
		    const char *paths, struct error *error);

#endif
