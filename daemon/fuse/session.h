/* SPDX-License-Identifier: Apache-2.0 */
/* One FUSE connection, served from a union or a volume. */
#ifndef FUSE_SESSION_H
#define FUSE_SESSION_H

#include "base/error.h"
#include "failover/ledger.h"
#include "fuse/pool.h"
#include "fuse/posting/posting.h"
#include "tree/kernel.h"
#include "tree/tree.h"

struct session;

/* The kernel's first request, which a successor needs too. */
struct session_init {
	uint64_t size; /* 0 until it has been read */
	uint64_t bytes[16];
};

struct session_setup {
	struct tree *tree; /* with NULL, every request gets EIO */
	struct ledger_section *section;
	/* It is called, as in pool.h, when the mount has gone. */
	void (*end)(void *context);
	void *context;
};

/* It takes @fd, that of a mount. */
int session_new(int fd, const struct session_setup *setup, struct session **out);
/*
 * Read the kernel's INIT, unless @init has it, and answer it. @passthrough says whether that is
 * wanted, and then whether it is on. @no_ring is NULL unless io_uring is wanted, and gets the
 * reason if that stays off.
 */
int session_init(struct session *session, struct session_init *init, bool *passthrough,
		 struct error *no_ring, struct error *error);
/* Whether its requests come over io_uring. No successor can serve those. */
bool session_has_ring(const struct session *session);
/* Whether that kernel can send the requests of a dead daemon again. */
bool session_can_resend(const struct session_init *init);
/* Leave the other requests to @pool, and to its ring. */
int session_start(struct session *session, struct pool *pool, struct error *error);
/* Wait for the requests in progress. Closing the descriptor then fails all others. */
void session_free(struct session *session);

/* Before its requests are read. The session does not own it. */
void session_set_posting(struct session *session, struct posting *posting);
int session_fd(const struct session *session);
/* Also true once its ring has failed, since it is then of no more use. */
bool session_is_unmounted(const struct session *session);
void session_drain(struct session *session);
/* Wait for the requests that a predecessor left. */
void session_catch_up(struct session *session);
/* Call it every second or so while a store stalls. */
void session_finish_interrupted(struct session *session);
/* Only the context and the functions are set. */
struct tree_kernel session_kernel(struct session *session);

/* NULL if @opcode, which is below FUSEBPF_MAX_OPCODE, is not a request that is counted. */
const char *session_opcode_name(unsigned int opcode);
/* Whether an INIT has shown that this kernel has no passthrough. */
bool session_lacks_passthrough(void);
/* Of all sessions in this process. */
uint64_t session_upcalls(unsigned int opcode);
/* False for the requests that no caller waits for. */
bool session_is_awaited(unsigned int opcode);

#endif
