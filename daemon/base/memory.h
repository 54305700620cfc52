/* SPDX-License-Identifier: Apache-2.0 */
/* How full the memory is that this process draws on. */
#ifndef BASE_MEMORY_H
#define BASE_MEMORY_H

#include <stdbool.h>
#include <stdint.h>

struct memory {
	uint64_t used, limit; /* both 0 if they cannot be read */
	bool of_cgroup;
};

/* Of its cgroup or the ancestor with the lowest limit, and if none has one, of the host. */
struct memory memory_sample(void);

static inline bool memory_exceeds(struct memory memory, uint64_t percent)
{
	return memory.used > memory.limit / 100 * percent;
}

#endif
