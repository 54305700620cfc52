/* SPDX-License-Identifier: Apache-2.0 */
/* Sets of CPUs, and their load. */
#ifndef HOST_CPUS_H
#define HOST_CPUS_H

#include <sched.h>

/* A list such as 0-3,8. */
bool cpus_parse(const char *list, cpu_set_t *cpus);
/* Confine every thread of this process. -EINVAL: it may not use all of them. */
int cpus_confine(const cpu_set_t *cpus);
/*
 * Keep the calling thread on @cpu, if the process may use that one. cpus_confine() undoes this, so
 * call it often, always with the same CPU: only the first call after that costs anything.
 */
void cpus_pin(unsigned int cpu);
/* Give it the process's CPUs. A thread that a pinned one has started is pinned too. */
void cpus_unpin(void);
/* Whether the host has no more runnable threads than CPUs, at this instant. False if unknown. */
bool cpus_suffice(void);

#endif
