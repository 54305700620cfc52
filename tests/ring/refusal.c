// SPDX-License-Identifier: Apache-2.0
/* Preloaded, this refuses the daemon one of the rings that it makes for FUSE, counted from 1. */
#include <dlfcn.h>
#include <errno.h>
#include <liburing.h>
#include <stdatomic.h>
#include <stdlib.h>

int io_uring_queue_init(unsigned int entries, struct io_uring *ring, unsigned int flags)
{
	static atomic_long count;

	if ((flags & IORING_SETUP_SQE128) &&
	    ++count == strtol(getenv("TENANTFS_REFUSED_RING") ?: "", NULL, 10))
		return -EPERM;
	return ((typeof(&io_uring_queue_init))dlsym(RTLD_NEXT, __func__))(entries, ring, flags);
}
