/* SPDX-License-Identifier: Apache-2.0 */
/* The report of `tenantctl status`. */
#ifndef ADMIN_STATUS_H
#define ADMIN_STATUS_H

#include "tenant/daemon.h"

/* As report_dump(). */
char *status_report(struct daemon *daemon);

#endif
