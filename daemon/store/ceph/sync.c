// SPDX-License-Identifier: Apache-2.0
/*
 * Proving that what has been written is safe. ceph_sync_fs() waits for the OSDs but ignores what
 * they answer, and a failed write is told only to handles that were open at the time. So a written
 * file keeps a handle, its watch, until it has been synced through that.
 */
#include <fcntl.h>

#include "base/array.h"
#include "store/ceph/tracker.h"

#define MAX_WATCHES 4096

static void note_loss(struct cephfs *client, int err)
{
	client->last_loss = err;
	client->losses++;
}

/* Takes @handle. Returns how many there are now, and tells @file, which may be NULL. */
static size_t add_watch(struct cephfs *client, struct Fh *handle, struct cephfs_file *file)
{
	struct Fh **slot;

	guard(&client->watch_lock);
	slot = array_push(&client->watches, &client->watch_count);
	if (!slot) {
		note_loss(client, -ENOMEM);
		ceph_ll_close(client->mount, handle);
		return 0;
	}
	*slot = handle;
	if (file) {
		file->watch = handle;
		file->round = client->round;
	}
	return client->watch_count;
}

void cephfs_watch(struct store_file *file)
{
	struct store_obj *obj = file_of(file)->obj;
	struct cephfs *client = cephfs_obj(obj)->client;
	struct Fh *handle;
	int err;

	file_of(file)->is_synced = false;
	if (file_of(file)->round == client->round)
		return;
	if (cephfs_obj(obj)->tracker)
		cephfs_obj(obj)->tracker->has_written = true;
	err = ASK_MDS(obj, ceph_ll_open(ON(obj), O_RDONLY, &handle, AS_ROOT(obj)));
	if (err)
		note_loss(client, err);
	else if (add_watch(client, handle, file_of(file)) == MAX_WATCHES)
		cephfs_write_back(client);
}

static struct Fh *take_watch(struct cephfs *client, const struct cephfs_file *file)
{
	guard(&client->watch_lock);
	if (file->round != client->round)
		return NULL;
	for (size_t i = client->watch_count; i--;) {
		if (client->watches[i] == file->watch) {
			client->watches[i] = client->watches[--client->watch_count];
			return file->watch;
		}
	}
	return NULL;
}

/* While any handle is open the client keeps its right to write, and its death moves the mtime. */
void cephfs_unwatch(struct store_file *file)
{
	struct cephfs *client = cephfs_obj(file_of(file)->obj)->client;
	struct Fh *watch = file_of(file)->is_synced ? take_watch(client, file_of(file)) : NULL;
	int err = watch ? ceph_ll_close(client->mount, watch) : 0;

	if (err)
		note_loss(client, err);
}

static size_t take_watches(struct cephfs *client, struct Fh ***watches)
{
	size_t count;

	guard(&client->watch_lock);
	*watches = take(&client->watches);
	count = client->watch_count;
	client->watch_count = 0;
	client->round++;
	return count;
}

void cephfs_write_back(struct cephfs *client)
{
	autofree struct Fh **watches = NULL;
	size_t count;

	/* A sync must also wait for the watches that another thread has taken. */
	guard(&client->write_back_lock);
	count = take_watches(client, &watches);
	for (size_t i = 0; i < count; i++) {
		int err = CEPHFS_CALL(client, WAIT_OSDS,
				      ceph_ll_fsync(client->mount, watches[i], true));

		/* After a failure the client may still hold the data, and try again. */
		if (err)
			add_watch(client, watches[i], NULL);
		/* Only closing tells of data that it dropped when a pool filled. */
		err = err ?: ceph_ll_close(client->mount, watches[i]);
		if (err)
			note_loss(client, err);
	}
}

void cephfs_drop_watches(struct cephfs *client)
{
	autofree struct Fh **watches = NULL;

	for (size_t count = take_watches(client, &watches); count--;)
		ceph_ll_close(client->mount, watches[count]);
}

/*
 * sync_fs() waits for the attributes that are on their way to the MDS, but asks the ranks to write
 * their journals only if a request is pending. Otherwise it waits for their next tick, 5 s by
 * default. A new ctime is the least that such a request can change.
 */
static void leave_request_pending(struct cephfs *client)
{
	autoput struct store_obj *dir = tracker_find_scratch(client);
	struct ceph_statx stx = { 0 };

	if (dir)
		ASK_MDS(dir, ceph_ll_setattr(ON(dir), &stx, CEPH_SETATTR_CTIME, AS_ROOT(dir)));
}

int cephfs_flush(struct cephfs *client)
{
	leave_request_pending(client);
	return CEPHFS_CALL(client, WAIT_OSDS, ceph_sync_fs(client->mount));
}

/* Like syncfs(), it reports a loss in any file of the client, once for each @dir. */
int cephfs_sync_all(struct store_obj *dir)
{
	struct cephfs *client = cephfs_obj(dir)->client;
	uint64_t losses;
	int err;

	cephfs_charge();
	if (tracker_is_for(dir, CEPHFS_UNION)) {
		err = touched_sync(&cephfs_obj(dir)->tracker->touched, client);
	} else {
		/* First, so that a closed file gives up its write capability with the flush. */
		cephfs_write_back(client);
		err = cephfs_flush(client) ?: tracker_sync(dir);
	}
	if (err)
		return err;
	losses = client->losses;
	if (atomic_exchange(&cephfs_obj(dir)->losses_told, losses) < losses)
		return client->last_loss;
	return 0;
}
