/* SPDX-License-Identifier: Apache-2.0 */
/* The changes that one mount has made, until the MDS has journalled them. */
#ifndef STORE_CEPH_TRACKER_H
#define STORE_CEPH_TRACKER_H

#include "store/ceph/touched.h"

struct tracked_change {
	struct store_obj *obj;
	enum change_kind kind;
	uint64_t epoch; /* the client's, before the request was sent */
	uint64_t serial; /* in a tracker, of the latest such change */
};

#define TRACKER_CAPACITY 256

/* Order: cephfs.trackers_lock > lock. */
struct cephfs_tracker {
	struct cephfs *client;
	enum cephfs_use use;
	atomic_uint refs;
	LIST_ENTRY(cephfs_tracker) link; /* cephfs.trackers_lock */
	struct store_obj *dir; /* the work directory, or a volume's root; held while it is listed */
	atomic_bool has_written; /* since tracker_find_scratch() last chose it */

	struct touched touched; /* of a union; the rest is for a volume */

	pthread_mutex_t lock; /* never held across I/O */
	struct cephfs_unsafe *unsafe; /* lock; NULL once it is closed */
	struct tracked_change changes[TRACKER_CAPACITY]; /* lock; each holds its object */
	size_t count; /* lock */
	uint64_t serial; /* lock */
};

/* As cephfs_track(), but it does not look at what @unsafe says. */
int tracker_new(struct store_obj *root, struct store_obj *work, enum cephfs_use use,
		struct cephfs_unsafe *unsafe, struct cephfs_tracker **out);
/* These two take NULL, which is the tracker of an object that no mount changes. */
struct cephfs_tracker *tracker_get(struct cephfs_tracker *tracker);
void tracker_put(struct cephfs_tracker *tracker);

static inline bool tracker_is_for(struct store_obj *obj, enum cephfs_use use)
{
	return cephfs_obj(obj)->tracker && cephfs_obj(obj)->tracker->use == use;
}

/* These two are for CHANGE_MDS(). */
struct tracked_change tracker_begin_change(struct store_obj *obj, enum change_kind kind);
int tracker_end_change(struct tracked_change *change, int result);

/* Around each request that changes a name in @obj, or an xattr of it. */
#define CHANGE_MDS(obj, kind, call)                                              \
	({                                                                       \
		struct tracked_change change_ = tracker_begin_change(obj, kind); \
		tracker_end_change(&change_, ASK_MDS(obj, call));                \
	})

/* In a volume, wait until its changes so far are safe. Anywhere, confirm the session. */
int tracker_sync(struct store_obj *obj);
/* The same for each of the client's volumes that has any. */
void tracker_sync_all(struct cephfs *client);
/*
 * A directory whose ctime matters little, held: a union's work directory, or else the root of a
 * volume that has been written to. NULL if the client has neither.
 */
struct store_obj *tracker_find_scratch(struct cephfs *client);

#endif
