/* SPDX-License-Identifier: Apache-2.0 */
/* What the files of posting/ share. posting.lock follows the tree's locks. */
#ifndef FUSE_POSTING_STATE_H
#define FUSE_POSTING_STATE_H

#include <pthread.h>

#include "base/throttle.h"
#include "fuse/posting/posting.h"

#define REVOCATION_COUNTERS 64

enum worker_state {
	WORKER_NONE,
	WORKER_STARTING, /* a request is making the outbox */
	WORKER_RUNNING,
	WORKER_RETRYING, /* it tries once to apply a predecessor's posts */
	WORKER_DONE, /* it has yet to be joined */
};

/* In the ring of one outbox. */
struct position {
	uint64_t serial, offset;
};

struct posting {
	struct posting_setup setup;
	struct tree *tree;
	const struct tree_post_ops *ops;
	atomic_bool inherited; /* @box is a predecessor's */
	_Atomic uint64_t count;

	pthread_mutex_t lock; /* never held across I/O */
	pthread_cond_t progressed; /* a turn has ended, or has reached @awaited_end */
	struct fusebpf_outbox *_Atomic box; /* lock; or a turn keeps it from going */
	uint64_t serial; /* lock; of that outbox */
	int dev_fd; /* lock */

	/* One thread at a time has the turn to apply posts and to grant room. */
	bool is_turn_taken; /* lock */
	uint64_t awaited_end; /* lock; the first position that a thread waits for, or 0 */
	bool is_repeat; /* turn; the first post may have been applied in part */
	int obstacle; /* turn; why it could not be, or 0 */
	uint64_t renewed_count; /* turn; @count when room was last granted */
	uint64_t renewed_ns; /* turn */

	/* The outbox is open while it has room, and none of these four is set. */
	unsigned int pauses; /* lock */
	uint64_t held_off_until; /* lock */
	bool is_stopped; /* lock */
	atomic_bool has_lost; /* lock to change; a post was given up, so the grants are wrong */
	atomic_bool has_room; /* lock to change */
	/* Under a limit it is also closed while a request may take the room that BPF has. */
	atomic_bool is_limited; /* lock to change */
	unsigned int takers; /* lock; such requests, which are all changes in progress */
	int stop_err;
	/* lock to change. By node id, so that a grant can tell that a change has crossed it. */
	_Atomic uint32_t revocations[REVOCATION_COUNTERS];

	/* deferred.c */
	struct deferred *deferred; /* lock */
	size_t deferred_count; /* lock */
	struct position deferred_until; /* lock; no later post can need them */

	/* worker.c */
	_Atomic enum worker_state worker; /* lock to change */
	pthread_t thread;
	int stop_fd; /* lock; while it runs */
	struct throttle_flow flow;
	unsigned int recent_changes; /* lock */
	uint64_t last_change_ns; /* lock */
};

/* posting.c. Under lock: open or close the outbox, as the state says. */
void posting_update(struct posting *posting);
/* These two are under lock too. */
struct position posting_end_of_posts(const struct posting *posting);
bool posting_has_posts_before(const struct posting *posting, struct position end);
/* Calls nest. */
void posting_pause(struct posting *posting);
/* It grants room first. */
void posting_resume(struct posting *posting);
/* Grant room and ids, if there is an outbox. */
void posting_renew(struct posting *posting);
/* Apply the posts so far, and revoke every grant. */
int posting_reset(struct posting *posting);
/* Take the outbox away, once it is closed and empty. The caller frees it. */
struct fusebpf_outbox *posting_take_outbox(struct posting *posting);

/*
 * grants.c. -ENOSPC: the outbox has no slot for another name.
 *
 * For a node that the kernel has locked, and of which no post is waiting. A directory may get its
 * names too. @st gets its attributes, unless the result is -EPERM: it has no grant.
 */
int grant_node(struct posting *posting, uint64_t id, struct stat *st);
/* A lookup has found nothing in it. The kernel may not have locked it. */
void grant_searched_dir(struct posting *posting, uint64_t dir);
bool grant_has_names(struct posting *posting, uint64_t dir);
/* With no @dirent, BPF must ask about the name. */
int grant_name(struct posting *posting, struct tree_name name, const struct fusebpf_dirent *dirent);

/* apply.c. With the turn. */
int post_apply(struct posting *posting, const struct fusebpf_post *post);
/* Whether to keep a post that has met @err. */
bool post_may_succeed_later(int err);
/* Report that it will never be, and have the kernel forget that it was. */
void post_give_up(struct posting *posting, const struct fusebpf_post *post, int err);

/* deferred.c. Do what posting_defer() has put off, unless it still has to wait. */
void deferred_apply(struct posting *posting);

/* worker.c. A change that might have been posted was not. After some, it makes the outbox. */
void worker_note_change(struct posting *posting, uint64_t node);
/* Try a predecessor's posts again, on the worker's thread, since the store may make that wait. */
void worker_retry_inherited(struct posting *posting);
/* No request is in progress. */
void worker_stop(struct posting *posting);
/* Free an outbox, which may be NULL. */
void worker_retire(struct posting *posting, struct fusebpf_outbox *box);

#endif
