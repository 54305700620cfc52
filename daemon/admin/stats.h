/* SPDX-License-Identifier: Apache-2.0 */
/* The report of `tenantctl stats`. */
#ifndef ADMIN_STATS_H
#define ADMIN_STATS_H

#include "tenant/daemon.h"

/* As report_dump(). */
char *stats_report(struct daemon *daemon);

#endif
