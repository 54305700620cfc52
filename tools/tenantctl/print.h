/* SPDX-License-Identifier: Apache-2.0 */
/* The daemon's reports, for people. */
#ifndef TENANTCTL_PRINT_H
#define TENANTCTL_PRINT_H

#include <jansson.h>

void print_status(json_t *report);
void print_stats(json_t *report);

#endif
