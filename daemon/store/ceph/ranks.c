// SPDX-License-Identifier: Apache-2.0
/*
 * Whether an MDS has been replaced since a dead client made its unsafe requests.
 *
 * If none has, they are all kept: ending the dead session makes each rank write its journal.
 * Nothing in the filesystem tells the two cases apart, but the monitors' map has the epoch in which
 * each MDS took its rank. The latest of those is the client's mds_epoch.
 */
#include <jansson.h>
#include <string.h>
#include <sys/param.h>

#include "base/deadline.h"
#include "base/log.h"
#include "store/ceph/monitor.h"
#include "store/ceph/tracker.h"

/* A client hears of an MDS that takes over, but not of a rank that is added. */
#define REFRESH_MS 60000
/* After a false alarm. A client whose cache is overfull raises one each second. */
#define PAUSE_MS 10000

static int parse_mdsmap(struct cephfs *client, json_t *map)
{
	json_int_t wanted, latest = 0;
	json_t *ranks, *daemons, *daemon;
	const char *key;

	if (json_unpack(map, "{s:I, s:o, s:o}", "max_mds", &wanted, "in", &ranks, "info", &daemons))
		return -EPROTO;
	client->max_file_size = json_integer_value(json_object_get(map, "max_file_size"));
	json_object_foreach(daemons, key, daemon) {
		json_int_t epoch;
		const char *state;

		if (json_unpack(daemon, "{s:I, s:s}", "incarnation", &epoch, "state", &state))
			return -EPROTO;
		if (strcmp(state, "up:standby-replay") != 0)
			latest = MAX(latest, epoch);
	}
	/* A rank that has failed and has no MDS yet must not pass for one that never failed. */
	if (!latest || json_array_size(json_object_get(map, "failed")))
		return -EAGAIN;
	client->has_one_rank = wanted == 1 && json_array_size(ranks) == 1;
	client->mds_epoch = latest;
	return 0;
}

static int parse_fsmap(struct cephfs *client, const char *text, size_t length)
{
	json_t *fsmap = json_loadb(text, length, 0, NULL), *fs;
	int64_t id = ceph_get_fs_cid(client->mount);
	int err = -EPROTO;
	size_t i;

	/* The client knows the id only of a filesystem that it was asked for by name. */
	if (!id)
		id = json_integer_value(json_object_get(fsmap, "default_fscid"));
	json_array_foreach(json_object_get(fsmap, "filesystems"), i, fs)
		if (json_integer_value(json_object_get(fs, "id")) == id)
			err = parse_mdsmap(client, json_object_get(fs, "mdsmap"));
	json_decref(fsmap);
	return err;
}

/* Under ranks_lock. A key that may read the map as a client may also give this command. */
static int read_ranks(struct cephfs *client, struct error *error)
{
	const char *command = "{\"prefix\":\"fs dump\",\"format\":\"json\"}";
	autodisconnect rados_t cluster = NULL;
	char *text = NULL;
	size_t length = 0;
	int err = monitor_connect(client, &cluster, error);

	client->ranks_expiry = deadline_after(REFRESH_MS);
	if (err)
		return err;
	err = rados_mon_command(cluster, &command, 1, "", 0, &text, &length, NULL, NULL);
	err = err ?: parse_fsmap(client, text, length);
	rados_buffer_free(text);
	return err ? error_errno(error, err, "cannot read the map of the metadata servers") : 0;
}

/* Under ranks_lock. An alarm during a pause leaves the question to a later probe. */
static void answer_alarm(struct cephfs *client)
{
	uint64_t known = client->mds_epoch;
	struct error ignored;

	if (!deadline_passed(client->ranks_pause)) {
		client->ranks_expiry = client->ranks_pause;
		return;
	}
	if (read_ranks(client, &ignored))
		client->ranks_expiry = deadline_after(0);
	if (client->mds_epoch == known)
		client->ranks_pause = deadline_after(PAUSE_MS);
}

/* Under ranks_lock. A client that changes nothing has no use for the epoch. */
static bool take_due(struct cephfs *client)
{
	return deadline_passed(client->ranks_expiry) &&
	       atomic_exchange(&client->has_changed, false);
}

/* If it fails, the older epoch only makes a successor suspect a loss where there is none. */
static void refresh_ranks(struct cephfs *client, enum refresh_cause cause)
{
	struct error ignored;

	guard(&client->ranks_lock);
	if (cause == REFRESH_ALARM)
		answer_alarm(client);
	else if (cause == REFRESH_EXIT || take_due(client))
		read_ranks(client, &ignored);
}

static void learn_ranks(struct cephfs *client)
{
	struct error error;

	guard(&client->ranks_lock);
	client->refresh_ranks = refresh_ranks;
	if (!client->mds_epoch && read_ranks(client, &error))
		log_warning("%s; until that works, each change of a volume waits for their journal",
			    error.text);
}

int cephfs_track(struct store_obj *root, struct store_obj *work, enum cephfs_use use,
		 struct cephfs_unsafe *unsafe, struct cephfs_tracker **out)
{
	struct cephfs *client = cephfs_obj(root)->client;
	int err = tracker_new(root, work, use, unsafe, out);

	if (err)
		return err;
	/* The client has ended its predecessor's session by now, so a later crash loses nothing. */
	learn_ranks(client);
	if (unsafe->since && (!client->mds_epoch || client->mds_epoch > unsafe->since))
		unsafe->may_be_lost = true;
	unsafe->since = 0;
	return 0;
}
