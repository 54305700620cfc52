/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The changes that BPF takes for one mount, and posts to its outbox.
 *
 * A mount has an outbox only while it is being changed, and then also a thread that applies the
 * posts. docs/internals/posting.md has the design. A posting that is NULL does nothing.
 */
#ifndef FUSE_POSTING_POSTING_H
#define FUSE_POSTING_POSTING_H

#include <stdatomic.h>

#include "fuse/target.h"
#include "tree/post.h"

/* What a tenant's mounts share. */
struct posting_room {
	atomic_size_t outbox_size; /* of each ring */
	atomic_uint max_outboxes; /* it may change at any time */
	atomic_uint outboxes;
};

/* Let outboxes take @memory between them. The @size of their rings, or 0 for none, never changes. */
void posting_fit_room(struct posting_room *room, uint64_t size, uint64_t memory);

struct posting_setup {
	struct tree *tree; /* it has post_ops */
	struct fusebpf *fb;
	struct fusebpf_conn *fast_path; /* NULL for a mount that is only being taken down */
	struct posting_room *room;
	int inherited_fd; /* of a predecessor's outbox, or -1; it is not taken */
	const char *name; /* for the log */
	/* Have the descriptor outlive the daemon, or with -1 stop that. */
	int (*keep)(void *context, int fd);
	void *context;
};

struct fuse_in_header;
struct posting;

int posting_new(const struct posting_setup *setup, struct posting **out);
/*
 * Call this now and then, from one thread. While a predecessor's posts are left, it starts another try
 * to apply them. Once none is left, it enables the fast path and frees their outbox.
 */
void posting_tend_inherited(struct posting *posting);
/* The connection on which to expire what a lost change has left cached, or -1. */
void posting_connect(struct posting *posting, int dev_fd);
/*
 * Take no more posts, and apply the rest. An error says that some are lost. A later call only
 * repeats the result.
 */
int posting_stop(struct posting *posting);
/* It waits for the kernel for some ticks. */
void posting_free(struct posting *posting);

/* Apply all posts so far. An error leaves them waiting, as for a full disk. */
int posting_flush(struct posting *posting);
/* It only grows, and does with each post that is applied. */
uint64_t posting_count(const struct posting *posting);
bool posting_has_posts(struct posting *posting);
/* A store has stalled, and requests may outlast the kernel's locks. It holds for a few seconds. */
void posting_hold_off(struct posting *posting);
/* Let BPF take no more changes of a node. */
void posting_revoke(struct posting *posting, uint64_t id);

/* A request that BPF has passed. */
struct posting_request {
	uint32_t opcode;
	struct target target; /* with no nodes if it changes nothing */
	uint64_t node;
	bool may_grant; /* the kernel has locked its nodes, and may well post the next such change */
	bool takes_room; /* it may; posting_end() clears this */
};

/* Before it is served. After an error it must not be. */
int posting_begin(struct posting *posting, struct posting_request *request);
/* After that error. A RELEASE or FORGET then takes effect once the posts have been applied. */
void posting_defer(struct posting *posting, const struct fuse_in_header *request);
/*
 * After it is served and before its reply, while the kernel still holds its locks. @new_id is that of
 * the reply's entry, if it has one. It must follow even a posting_begin() that failed. A second
 * call does nothing.
 */
void posting_end(struct posting *posting, struct posting_request *request, int err,
		 uint64_t new_id);

#endif
