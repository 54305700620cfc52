/* SPDX-License-Identifier: Apache-2.0 */
/* One FUSE connection, served from a union. */
#ifndef FUSE_SESSION_H
#define FUSE_SESSION_H

#include "fuse/pool.h"
#include "union/union.h"

/* Every change comes through the kernel, so what it has cached need never expire. In seconds. */
#define SESSION_TIMEOUT (365 * 24 * 60 * 60)

struct session;

/* It takes @fd, that of a new mount. @end is called, as in pool.h, when the mount has gone. */
int session_new(int fd, struct unionfs *fs, void (*end)(void *context), void *context,
		struct session **out);
/* Answer the kernel's INIT. @passthrough says whether that is wanted, and then whether it is on. */
int session_init(struct session *session, bool *passthrough, struct error *error);
/* Leave the other requests to @pool. */
int session_start(struct session *session, struct pool *pool, struct error *error);
/* Wait for the requests in progress. Closing the descriptor then fails all others. */
void session_free(struct session *session);

int session_fd(const struct session *session);
bool session_is_unmounted(const struct session *session);
void session_drain(struct session *session);
/* With its calls set. */
struct union_kernel session_kernel(struct session *session);

/* NULL if @opcode, which is below FUSEBPF_MAX_OPCODE, is not a request that is counted. */
const char *session_opcode_name(unsigned int opcode);
/* Whether an INIT has shown that this kernel has no passthrough. */
bool session_lacks_passthrough(void);
/* Of all sessions in this process. */
uint64_t session_upcalls(unsigned int opcode);
/* False for the requests that no caller waits for. */
bool session_is_awaited(unsigned int opcode);

#endif
