// SPDX-License-Identifier: Apache-2.0
/*
 * The MDS answers a request before it has journalled it, and if it crashes only the same client can
 * send the request again. Ceph calls such a request unsafe. A volume lists the objects that may have
 * one, and tells its successor whether there are any.
 *
 * Each rank has a journal of its own, so syncing one object proves nothing about another. Therefore
 * every sync takes the whole list, as a commit of ext4's journal does.
 *
 * A union can repeat its changes from its log, and needs only what touched.c does.
 */
#include "store/ceph/tracker.h"

#include <sys/param.h>

#include "base/array.h"

int tracker_new(struct store_obj *root, struct store_obj *work, enum cephfs_use use,
		struct cephfs_unsafe *unsafe, struct cephfs_tracker **out)
{
	struct cephfs *client = cephfs_obj(root)->client;
	struct cephfs_tracker *tracker = malloc(sizeof(*tracker));

	if (!tracker)
		return -ENOMEM;
	*tracker = (struct cephfs_tracker){ .client = cephfs_get(client),
					    .use = use,
					    .refs = 1,
					    .touched = TOUCHED_INITIALIZER,
					    .lock = PTHREAD_MUTEX_INITIALIZER,
					    .unsafe = unsafe };
	cephfs_obj(root)->tracker = tracker_get(tracker);
	if (work)
		cephfs_obj(work)->tracker = tracker_get(tracker);
	tracker->dir = store_get(work ? work : root);
	guard(&client->trackers_lock);
	LIST_INSERT_HEAD(&client->trackers, tracker, link);
	*out = tracker;
	return 0;
}

struct cephfs_tracker *tracker_get(struct cephfs_tracker *tracker)
{
	if (tracker)
		tracker->refs++;
	return tracker;
}

void tracker_put(struct cephfs_tracker *tracker)
{
	if (!tracker || --tracker->refs)
		return;
	cephfs_put(tracker->client);
	free(tracker);
}

static bool is_alike(const struct tracked_change *a, const struct tracked_change *b)
{
	return a->kind == b->kind && cephfs_obj(a->obj)->inode == cephfs_obj(b->obj)->inode;
}

static int await_safe(const struct tracked_change *change)
{
	int err = ASK_MDS(change->obj, ceph_ll_sync_inode(ON(change->obj), 0));

	/* A file's data may fail to be written. Its xattrs are safe then, and its watch tells. */
	if (err && change->kind == CHANGES_ENTRIES)
		return err;
	return cephfs_confirm_ranks(change->obj, change->kind);
}

/* Returns how many there are, each held. @serial becomes that of the latest. */
static size_t copy_changes(struct cephfs_tracker *tracker, struct tracked_change *copies,
			   uint64_t *serial)
{
	guard(&tracker->lock);
	for (size_t i = 0; i < tracker->count; i++) {
		copies[i] = tracker->changes[i];
		store_get(copies[i].obj);
	}
	*serial = tracker->serial;
	return tracker->count;
}

/* Unlist the changes up to @serial. */
static void forget_changes(struct cephfs_tracker *tracker, uint64_t serial)
{
	uint64_t oldest = UINT64_MAX;
	size_t kept = 0;

	guard(&tracker->lock);
	for (size_t i = 0; i < tracker->count; i++) {
		if (tracker->changes[i].serial <= serial) {
			store_put(tracker->changes[i].obj);
			continue;
		}
		oldest = MIN(oldest, tracker->changes[i].epoch);
		tracker->changes[kept++] = tracker->changes[i];
	}
	tracker->count = kept;
	if (tracker->unsafe)
		tracker->unsafe->since = kept ? oldest : 0;
}

static int sync_changes(struct cephfs_tracker *tracker)
{
	struct tracked_change changes[TRACKER_CAPACITY];
	uint64_t serial;
	size_t count = copy_changes(tracker, changes, &serial);
	int err = 0;

	for (size_t i = 0; !err && i < count; i++)
		err = await_safe(&changes[i]);
	err = err ?: cephfs_confirm_session(tracker->client);
	if (!err)
		forget_changes(tracker, serial);
	while (count--)
		store_put(changes[count].obj);
	return err;
}

int tracker_sync(struct store_obj *obj)
{
	struct cephfs_tracker *tracker = cephfs_obj(obj)->tracker;

	return tracker ? sync_changes(tracker) : cephfs_confirm_session(cephfs_obj(obj)->client);
}

static bool has_changes(struct cephfs_tracker *tracker)
{
	guard(&tracker->lock);
	return tracker->count;
}

/* Returns how many there are, each held. */
static size_t hold_trackers(struct cephfs *client, struct cephfs_tracker ***trackers)
{
	struct cephfs_tracker *tracker, **slot;
	size_t count = 0;

	guard(&client->trackers_lock);
	LIST_FOREACH(tracker, &client->trackers, link)
		if (has_changes(tracker) && (slot = array_push(trackers, &count)))
			*slot = tracker_get(tracker);
	return count;
}

void tracker_sync_all(struct cephfs *client)
{
	autofree struct cephfs_tracker **trackers = NULL;

	for (size_t count = hold_trackers(client, &trackers); count--;) {
		sync_changes(trackers[count]);
		tracker_put(trackers[count]);
	}
}

struct store_obj *tracker_find_scratch(struct cephfs *client)
{
	struct cephfs_tracker *tracker;

	guard(&client->trackers_lock);
	LIST_FOREACH(tracker, &client->trackers, link)
		if (tracker->use == CEPHFS_UNION)
			return store_get(tracker->dir);
	LIST_FOREACH(tracker, &client->trackers, link)
		if (atomic_exchange(&tracker->has_written, false))
			return store_get(tracker->dir);
	return NULL;
}

struct tracked_change tracker_begin_change(struct store_obj *obj, enum change_kind kind)
{
	cephfs_charge();
	return (struct tracked_change){ obj, kind, .epoch = cephfs_obj(obj)->client->mds_epoch };
}

/* False if the list is full. */
static bool list_change(struct cephfs_tracker *tracker, const struct tracked_change *change)
{
	struct tracked_change *listed = tracker->changes;

	guard(&tracker->lock);
	if (!tracker->unsafe)
		return true;
	while (listed < tracker->changes + tracker->count && !is_alike(listed, change))
		listed++;
	if (listed == tracker->changes + TRACKER_CAPACITY)
		return false;
	if (listed == tracker->changes + tracker->count) {
		*listed = *change;
		store_get(listed->obj);
		tracker->count++;
	}
	listed->serial = ++tracker->serial;
	/* It counts only after a sync, which has covered the earlier requests. */
	listed->epoch = change->epoch;
	if (!tracker->unsafe->since || change->epoch < tracker->unsafe->since)
		tracker->unsafe->since = change->epoch;
	return true;
}

int tracker_end_change(struct tracked_change *change, int result)
{
	struct cephfs_tracker *tracker = cephfs_obj(change->obj)->tracker;

	if (!tracker || result < 0)
		return result;
	cephfs_obj(change->obj)->client->has_changed = true;
	if (tracker->use == CEPHFS_UNION)
		return touched_add(change->obj, change->kind);
	/* Without an epoch, a successor could not tell whether the change is lost. */
	if (!change->epoch)
		return await_safe(change) ?: cephfs_confirm_session(tracker->client);
	while (!result && !list_change(tracker, change))
		result = sync_changes(tracker);
	return result;
}

int cephfs_untrack(struct cephfs_tracker *tracker)
{
	int err;

	if (!tracker)
		return 0;
	err = has_changes(tracker) ? sync_changes(tracker) : 0;

	pthread_mutex_lock(&tracker->client->trackers_lock);
	LIST_REMOVE(tracker, link);
	pthread_mutex_unlock(&tracker->client->trackers_lock);

	pthread_mutex_lock(&tracker->lock);
	tracker->unsafe = NULL;
	pthread_mutex_unlock(&tracker->lock);

	forget_changes(tracker, UINT64_MAX);
	touched_close(&tracker->touched);
	store_put(take(&tracker->dir));
	tracker_put(tracker);
	return err;
}
