// SPDX-License-Identifier: Apache-2.0
/* The calls that are waiting for the cluster. Each has a slot, which is read without a lock. */
#include "store/ceph/client.h"

#include <limits.h>
#include <sys/param.h>

/* A call that finds no slot is younger than those that have one. */
#define SLOTS 1024
/* A probe that has waited this long is not merely on its way. */
#define LATE_MS 500

/* When the call began, times CEPHFS_WAITS, plus what it waits for. 0 is free. */
static _Atomic uint64_t slots[SLOTS];
static atomic_uint slots_used;
/* When the last probe that has been answered began. */
static _Atomic uint64_t answered;

/* Never 0. */
static uint64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	return now.tv_sec * 1000ULL + now.tv_nsec / 1000000 + 1;
}

unsigned int cephfs_wait_begin(enum cephfs_wait wait)
{
	uint64_t value = now_ms() * CEPHFS_WAITS + wait;

	for (unsigned int slot = 0; slot < SLOTS; slot++) {
		uint64_t empty = 0;
		unsigned int used;

		if (slots[slot] || !atomic_compare_exchange_strong(&slots[slot], &empty, value))
			continue;
		for (used = slots_used; used <= slot;)
			if (atomic_compare_exchange_weak(&slots_used, &used, slot + 1))
				break;
		return slot;
	}
	return SLOTS;
}

void cephfs_wait_end(unsigned int slot)
{
	uint64_t value = slot < SLOTS ? atomic_exchange(&slots[slot], 0) : 0;

	if (value % CEPHFS_WAITS == WAIT_PROBE)
		answered = value / CEPHFS_WAITS;
}

/* A read may wait for a capability, and a rename for the MDS's journal, so the probes decide. */
static const char *stall_cause(const uint64_t began[CEPHFS_WAITS], uint64_t now)
{
	if (began[WAIT_PROBE] + LATE_MS <= now)
		return "the metadata server does not answer";
	if (began[WAIT_OSDS] + LATE_MS <= now || began[WAIT_OSDS] < began[WAIT_MDS])
		return "the OSDs do not answer";
	if (answered > began[WAIT_MDS])
		return "the metadata server is waiting for the OSDs or for another client";
	return "the metadata server does not answer";
}

unsigned int cephfs_stalled_ms(const char **cause)
{
	uint64_t now = now_ms(), oldest = now, began[CEPHFS_WAITS] = { now, now, now };

	for (unsigned int slot = 0, used = slots_used; slot < used; slot++) {
		uint64_t value = slots[slot], *first = &began[value % CEPHFS_WAITS];

		if (!value)
			continue;
		*first = MIN(*first, value / CEPHFS_WAITS);
		oldest = MIN(oldest, *first);
	}
	if (cause)
		*cause = stall_cause(began, now);
	return MIN(now - oldest, UINT_MAX);
}
