/* SPDX-License-Identifier: Apache-2.0 */
/* The daemon's reports, for people. */
#ifndef TENANTCTL_PRINT_H
#define TENANTCTL_PRINT_H

#include <jansson.h>

#include "proto/message.h"

void print_json(json_t *report);
void print_check(json_t *report);
void print_status(json_t *report);
void print_stats(json_t *report);
/* On a terminal each report replaces the last, until print_progress_end(). */
void print_progress(const struct message *progress);
void print_progress_end(void);

#endif
