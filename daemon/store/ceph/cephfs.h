/* SPDX-License-Identifier: Apache-2.0 */
/* The CephFS store. With the cluster down, any of these calls may block without limit. */
#ifndef STORE_CEPH_CEPHFS_H
#define STORE_CEPH_CEPHFS_H

#include <stdatomic.h>

#include "base/error.h"
#include "store/store.h"

/* A counted reference to a client. Each object holds one. */
struct cephfs;

/* Empty strings stand for Ceph's defaults. */
struct cephfs_identity {
	const char *conf, *id, *keyring, *fs;
	const char *args; /* as in CEPH_ARGS */
};

/*
 * The client sees only what is below @top, which is empty for the root. -EPERM: the key is good,
 * but not for that directory.
 *
 * @session names the new client to the MDS. @dead_session, unless empty, is that of a client known
 * to have died, whose capabilities would otherwise hold up the new one for a minute.
 */
int cephfs_connect(const struct cephfs_identity *identity, const char *top, const char *session,
		   const char *dead_session, unsigned int timeout, struct cephfs **out,
		   struct error *error);
struct cephfs *cephfs_get(struct cephfs *client);
void cephfs_put(struct cephfs *client);
/* Keep its caches well within @memory, or with UINT64_MAX as they were configured. */
void cephfs_limit_caches(struct cephfs *client, uint64_t memory);

/*
 * Call @hook, on any thread and perhaps on several, as soon as a client is seen to have lost its
 * session and all that it had buffered. That is before any result of the loss reaches a caller. If
 * @hook returns, or there is none, the call gives -ESHUTDOWN.
 */
void cephfs_on_eviction(void (*hook)(void));
/*
 * How long the oldest call to any cluster has been waiting, or 0. @cause, unless NULL, gets a
 * static text that says for what. It never blocks.
 */
unsigned int cephfs_stalled_ms(const char **cause);
/*
 * Notice an eviction or an outage though nothing else is going on, and make changes safe.
 * Call it every few seconds, from one thread. It blocks while the cluster is down.
 */
void cephfs_probe(struct cephfs *client);

/* What a volume keeps for its successor, of the changes that the MDS has yet to journal. */
struct cephfs_unsafe {
	_Atomic uint64_t since; /* an epoch of the MDS map, or 0 if there are none */
	atomic_bool may_be_lost; /* an MDS was replaced, and their client is gone */
};

enum cephfs_use {
	CEPHFS_UNION, /* nobody else writes there, and what is not synced can be done again */
	CEPHFS_VOLUME,
};

struct cephfs_tracker;

/*
 * Follow the changes below @root and @work, which are fresh from cephfs_open(). @work may be NULL.
 * In a volume, a sync of any object then covers all changes of names and xattrs. In a union only
 * store_sync_all() does, and it also proves that no death of this client will move an mtime that
 * was set, unless the file is open for writing.
 *
 * @unsafe is zeroed, or else is a predecessor's, and then this decides its @may_be_lost. A union's
 * stays zeroed.
 */
int cephfs_track(struct store_obj *root, struct store_obj *work, enum cephfs_use use,
		 struct cephfs_unsafe *unsafe, struct cephfs_tracker **out);
/* It makes a volume's last changes safe, and no longer uses @unsafe. @tracker may be NULL. */
int cephfs_untrack(struct cephfs_tracker *tracker);
/* Before a planned exit, so that a successor does not take a new rank for a crashed MDS. */
void cephfs_prepare_exit(struct cephfs *client);

/*
 * The directory at @path from the client's top. Unless that is the root, a symbolic link on the way
 * would be followed from the wrong place, and gives -EMLINK.
 */
int cephfs_open(struct cephfs *client, const char *path, struct store_obj **out);
/*
 * Making a name may take a temporary one beside it, which a death would leave behind. A caller that
 * can clear that away chooses @name for this thread's calls, until it passes NULL.
 */
void cephfs_use_temporary_name(const struct hidden_name *name);
bool cephfs_share_client(struct store_obj *first, struct store_obj *second);
/* Whether the directory @outer is, or is above, @inner. */
bool cephfs_holds(struct store_obj *outer, struct store_obj *inner);
/* Unlike store_stat(), it never waits for another client. -EROFS in a snapshot. */
int cephfs_writable_ino(struct store_obj *obj, uint64_t *ino);

/*
 * Blocklist the client whose store_address() is @address and which can reach @dir, and wait until
 * nothing that it sends has any effect.
 */
int cephfs_fence(struct store_obj *dir, const char *address, struct timespec deadline,
		 struct error *error);
/*
 * A client that sees less than the fenced one cannot watch its session end, and gives the MDS a
 * second instead. That is a call of its own, since the other's successor needs less.
 */
void cephfs_await_fences(struct store_obj *dir);

#endif
