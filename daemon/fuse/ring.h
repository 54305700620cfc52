/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The requests of one connection over io_uring. The kernel has a queue for each CPU, and hands a
 * request to an idle entry of its caller's queue. Each entry has a thread and a buffer.
 */
#ifndef FUSE_RING_H
#define FUSE_RING_H

#include <sys/uio.h>

#include "base/error.h"
#include "fuse/pool.h"

struct ring;

/* Before INIT is answered. If this fails, the connection can still do without a ring. */
int ring_new(struct pool_member *member, struct ring **out, struct error *error);
/*
 * Once the reply to INIT has asked for it. The kernel holds back all requests until this has
 * succeeded. They then go to the member's process(), which must reply in its own thread.
 */
int ring_start(struct ring *ring, struct error *error);
/* Wait for the requests in progress. Closing the descriptor then fails all others. */
void ring_free(struct ring *ring);

/*
 * False unless this is the reply to the request that the calling thread has from a ring. It takes
 * the place of that request's names and data, and is sent when process() returns.
 */
bool ring_take_reply(int fd, const struct iovec *parts, int count);

/* Whether it has lost an entry, and so has called the member's end(). */
bool ring_has_failed(const struct ring *ring);
/* These two as in pool.h. */
bool ring_is_idle(struct ring *ring);
void ring_drain(struct ring *ring);

#endif
