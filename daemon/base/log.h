/* SPDX-License-Identifier: Apache-2.0 */
/* The daemon's log: syslog, or a file. */
#ifndef BASE_LOG_H
#define BASE_LOG_H

#include <syslog.h>

/* @path may be NULL. Nothing is logged before this is called. */
int log_open(const char *tenant, const char *path);
void log_line(int priority, const char *format, ...) __attribute__((format(printf, 2, 3)));

#define log_error(...) log_line(LOG_ERR, __VA_ARGS__)
#define log_warning(...) log_line(LOG_WARNING, __VA_ARGS__)
#define log_info(...) log_line(LOG_INFO, __VA_ARGS__)

#endif
