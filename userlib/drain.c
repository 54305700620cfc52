// SPDX-License-Identifier: Apache-2.0
/*
 * The program counts itself in and out of its use of the maps. Once each counter has been seen at
 * zero, every program that was inside has left, and any other entered after our changes.
 *
 * The program can be preempted, so a busy CPU might never show zero. As in SRCU there are two
 * counters, and newcomers are steered to the one that is not being waited for.
 */
#include "drain.h"

#include <unistd.h>

#include "bpf/maps.h"

/* A program that is running leaves within microseconds. One that is not needs our CPU. */
#define SPINS 2000
#define NAP_USEC 50

static bool is_idle(const struct cpu *cpu, unsigned int phase)
{
	return !__atomic_load_n(&cpu->running[phase], __ATOMIC_ACQUIRE);
}

void drain_pause(unsigned int tries)
{
	if (tries >= SPINS)
		usleep(NAP_USEC);
}

static void wait_for_phase(struct cpu *cpu, unsigned int phase)
{
	__atomic_store_n(&cpu->phase, !phase, __ATOMIC_RELAXED);
	for (unsigned int tries = 0; !is_idle(cpu, phase); tries++)
		drain_pause(tries);
}

void drain_wait(struct drain *drain)
{
	pthread_mutex_lock(&drain->lock);
	for (unsigned int i = 0; i < drain->cpu_count; i++) {
		struct cpu *cpu = &drain->cpus[i];

		for (unsigned int phase = 0; phase < 2; phase++) {
			/* A full barrier, which pairs with the program's as it enters. */
			if (__sync_fetch_and_add(&cpu->running[phase], 0))
				wait_for_phase(cpu, phase);
		}
	}
	pthread_mutex_unlock(&drain->lock);
}
