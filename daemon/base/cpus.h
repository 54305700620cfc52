/* SPDX-License-Identifier: Apache-2.0 */
/* Sets of CPUs. */
#ifndef BASE_CPUS_H
#define BASE_CPUS_H

#include <sched.h>
#include <stdbool.h>

/* A list such as 0-3,8. */
bool cpus_parse(const char *list, cpu_set_t *cpus);
/* Confine every thread of this process. -EINVAL: it may not use all of them. */
int cpus_confine(const cpu_set_t *cpus);

#endif
