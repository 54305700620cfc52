/* SPDX-License-Identifier: Apache-2.0 */
/* `tenantctl metrics`: the counts in Prometheus's text format. */
#ifndef TENANTCTL_METRICS_H
#define TENANTCTL_METRICS_H

#include "base/error.h"

/* @tenant is NULL for all. One that gives no report is shown as down, which is no error. */
int metrics_run(const char *tenant, struct error *error);

#endif
