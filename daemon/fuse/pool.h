/* SPDX-License-Identifier: Apache-2.0 */
/* The threads that serve all of a tenant's mounts. Each takes one request at a time. */
#ifndef FUSE_POOL_H
#define FUSE_POOL_H

#include <sys/uio.h>

#include "base/table.h"

#define POOL_MAX_WRITE (1 << 20)
#define POOL_BUFFER_SIZE (POOL_MAX_WRITE + 4096)

struct pool;

struct pool_member {
	int fd; /* does not block */
	void (*process)(struct pool_member *member, void *request, size_t size);
	/* The connection has ended. It must not wait for pool_remove(). */
	void (*end)(struct pool_member *member);
	/* Optional. Whether the request is served without waiting for anything. */
	bool (*is_brief)(struct pool_member *member, const void *request);

	struct table_link link; /* pool.lock */
	bool joined, paused; /* pool.lock */
	/* pool.lock. Its threads, by the phase that they came in. A drain waits for one phase. */
	unsigned int phase, users[2];
	unsigned int backoff, polls_to_skip; /* pool.lock */
};

/* A thread looks for a mount's next request for @poll_us before it sleeps. */
int pool_new(unsigned int max_threads, unsigned int poll_us, struct pool **out);
/* It has no members. */
void pool_free(struct pool *pool);

int pool_add(struct pool *pool, struct pool_member *member);
/* Allow more threads while stalled requests hold some, so that other requests are still read. */
void pool_allow_extra_threads(struct pool *pool, bool allowed);
/* Take its requests again, if there is room for them now. */
void pool_resume(struct pool *pool, struct pool_member *member);

/*
 * As writev(), for a reply or a notification, from any thread. Once a handler has answered its own
 * request it must not wait for anything, since the member's next request may be left to its thread.
 * Only a RELEASE, a request for a lock, and one whose reply has failed are free to.
 */
ssize_t pool_reply(int fd, const struct iovec *parts, int count);

/* Whether none of its requests is in progress or waiting. */
bool pool_is_idle(struct pool *pool, struct pool_member *member);
/* Wait for the requests that have been taken so far. */
void pool_drain(struct pool *pool, struct pool_member *member);
/* The same, and take no more. */
void pool_remove(struct pool *pool, struct pool_member *member);

#endif
