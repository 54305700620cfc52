/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The requests that a connection has in progress.
 *
 * Those that change something are noted in the ledger, so that a successor can tell a request that
 * may have had its effect from one that is new. While a store stalls, a caller that is being killed
 * is answered at once, and its request runs on without it, as an orphan.
 */
#ifndef FUSE_INFLIGHT_H
#define FUSE_INFLIGHT_H

#include <pthread.h>
#include <sys/queue.h>
#include <sys/types.h>

#include "base/table.h"
#include "failover/ledger.h"
#include "fuse/target.h"

struct inflight {
	LIST_ENTRY(inflight) link; /* inflight_list.lock */
	const void *request;
	uint64_t unique;
	pid_t caller;
	struct change *change; /* NULL if it changes nothing */
	bool is_repeat;
	bool is_changing; /* inflight_list.lock; it has gone on to make its change */
	bool was_seen; /* inflight_list.lock; by inflight_release_dying() */
	bool abandoned; /* inflight_list.lock; its caller has been answered */
};

struct inflight_list {
	int fd;
	struct ledger_section *section;
	pthread_mutex_t lock;
	pthread_cond_t orphans_changed;
	LIST_HEAD(, inflight) all; /* lock */
	unsigned int orphans; /* lock; changes that run on without their callers */
	struct table inherited; /* lock; by request */
	bool saw_new; /* lock; a request that is not a resent one */
};

int inflight_list_init(struct inflight_list *list, int fd, struct ledger_section *section);
void inflight_list_destroy(struct inflight_list *list);
/* Answer the callers that are being killed, if their requests were there at the last call too. */
void inflight_release_dying(struct inflight_list *list);
/* Resent requests come first, so once another has been read all of those have. */
bool inflight_saw_new(struct inflight_list *list);
/* Once the resent requests have ended: a caller that was killed meanwhile has sent none. */
void inflight_drop_inherited(struct inflight_list *list);

/* False if the request has been answered already. Call inflight_end() whatever the result. */
bool inflight_begin(struct inflight_list *list, struct inflight *entry, const void *request,
		    const struct target *target);
void inflight_end(struct inflight_list *list, struct inflight *entry);

/* These are about the calling thread's request. Whether a predecessor may have made its change. */
bool inflight_is_repeat(void);
/* What the first attempt saw before its change, or 0 if it did not get so far. */
uint64_t inflight_retry_note(void);
void inflight_set_retry_note(uint64_t retry_note);
/* Its arguments as the kernel sent them, for the flags that libfuse does not pass on. */
const void *inflight_arguments(void);

#endif
