/* SPDX-License-Identifier: Apache-2.0 */
/* Waiting for the programs that may still hold a map element. */
#ifndef FUSEBPF_DRAIN_H
#define FUSEBPF_DRAIN_H

#include <pthread.h>

struct cpu;

struct drain {
	pthread_mutex_t lock; /* the phases in @cpus */
	struct cpu *cpus;
	unsigned int cpu_count;
};

/* On return, every program that is using the maps sees all changes made before the call. */
void drain_wait(struct drain *drain);
/* Between two looks at something that a program is about to finish. @tries counts them. */
void drain_pause(unsigned int tries);

#endif
