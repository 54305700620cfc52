// SPDX-License-Identifier: Apache-2.0
/*
 * libfuse sends each reply with writev(). Its own hook for that, fuse_session_custom_io(), is left out
 * of default builds of 3.18.3. So the daemon defines the function, which serves a static and a shared
 * libfuse alike, and passes on all but the replies that concern a ring.
 */
#include "fuse/reply.h"

#include <dlfcn.h>
#include <linux/fuse.h>
#include <stddef.h>

#include "fuse/ring.h"

static typeof(&writev) next_writev;
static __thread int init_fd = -1;
static __thread uint32_t init_flags;

__attribute__((constructor)) static void find_next_writev(void)
{
	next_writev = dlsym(RTLD_NEXT, "writev");
}

void reply_amend_init(int fd, uint32_t flags2)
{
	init_fd = fd;
	init_flags = flags2;
}

bool reply_was_amended(void)
{
	init_fd = -1;
	return !init_flags;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved. */
ssize_t writev(int fd, const struct iovec *parts, int count)
{
	if (ring_take_reply(fd, parts, count))
		return ((const struct fuse_out_header *)parts->iov_base)->len;
	if (init_fd >= 0 && fd == init_fd && count == 2 &&
	    parts[1].iov_len >= sizeof(struct fuse_init_out)) {
		((struct fuse_init_out *)parts[1].iov_base)->flags2 |= init_flags;
		init_flags = 0;
	}
	/* A library's constructor may run before ours. */
	if (!next_writev)
		find_next_writev();
	return next_writev(fd, parts, count);
}
