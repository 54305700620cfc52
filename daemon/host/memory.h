/* SPDX-License-Identifier: Apache-2.0 */
/* How full the memory is that this process draws on. */
#ifndef HOST_MEMORY_H
#define HOST_MEMORY_H

#include <stdint.h>

struct memory {
	uint64_t used, limit; /* both 0 if they cannot be read */
	uint64_t occupied; /* @used, and any page cache that it leaves out */
	bool of_cgroup;
};

/* Of its cgroup or the ancestor with the lowest limit, and if none has one, of the host. */
struct memory memory_sample(void);

/* Suit malloc() to a limit, which may be UINT64_MAX. */
void memory_fit_heap(uint64_t limit);

/* The bytes that are used beyond @percent of the limit. */
static inline uint64_t memory_excess(struct memory memory, uint64_t percent)
{
	uint64_t mark = memory.limit / 100 * percent;

	return memory.used > mark ? memory.used - mark : 0;
}

#endif
