/* SPDX-License-Identifier: Apache-2.0 */
/* Parts of the JSON reports that tenantctl shows. */
#ifndef ADMIN_REPORT_H
#define ADMIN_REPORT_H

#include <jansson.h>

#include "tenant/daemon.h"

/* It takes @object. The caller frees the text, which is NULL for want of memory. */
char *report_dump(json_t *object);
json_t *report_text(const char *text);
/* The same, but null for a @text that is NULL or empty. */
json_t *report_text_or_null(const char *text);
/* Add "cache", "memory" and "settings" to @report, and then as report_dump(). */
char *report_finish(json_t *report, struct daemon *daemon);

#endif
