/* SPDX-License-Identifier: Apache-2.0 */
/* What tenantctl shows, as JSON. */
#ifndef ADMIN_REPORT_H
#define ADMIN_REPORT_H

#include <jansson.h>

#include "tenant/tenant.h"

/* status.c and stats.c. The caller frees the text, which is NULL for want of memory. */
char *report_status(struct tenant *tenant);
char *report_stats(struct tenant *tenant);

/* The parts that both have. report_dump() takes @object. */
char *report_dump(json_t *object);
json_t *report_text(const char *text);
json_t *report_cache(const struct tenant *tenant);
json_t *report_memory(void);
json_t *report_settings(struct tenant *tenant);

#endif
