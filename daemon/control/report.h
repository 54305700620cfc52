/* SPDX-License-Identifier: Apache-2.0 */
/* What tenantctl shows, as JSON. The caller frees the text, which is NULL for want of memory. */
#ifndef CONTROL_REPORT_H
#define CONTROL_REPORT_H

#include "control/tenant.h"

char *report_status(struct tenant *tenant);
char *report_stats(struct tenant *tenant);

#endif
