// SPDX-License-Identifier: Apache-2.0
/*
 * Noticing that a client has lost its session, and with it all that it had buffered.
 *
 * libcephfs has no call that tells. After an eviction sync_fs() and all but the first fsync()
 * succeed, and a session that the MDS has closed may be replaced in silence. But a lock does not
 * outlive its session. So each client holds a canary: a read lock on one byte of its top directory.
 * Asking about it is a round trip that needs no capability, and so never waits for another client.
 * The answer is EIO if the client knows that it has lost a lock.
 */
#include <fcntl.h>
#include <string.h>
#include <xxhash.h>

#include "base/deadline.h"
#include "store/ceph/tracker.h"

/* Owners of locks. The canary is in the way of any but its own. */
#define CANARY_OWNER 1
#define ASKER 2
#define PROBE_TIMEOUT_MS 5000
/* Longer than a client waits between two attempts to connect, by default. */
#define CATCH_UP_MS 16000
#define POLL_US 20000
/* It makes no difference whether a directory has this name. */
#define ANY_NAME ".tenantfs-probe"

static void (*_Atomic eviction_hook)(void);

void cephfs_on_eviction(void (*hook)(void))
{
	eviction_hook = hook;
}

static int evicted(struct cephfs *client)
{
	void (*hook)(void) = eviction_hook;

	client->is_evicted = true;
	if (hook)
		hook();
	return -ESHUTDOWN;
}

static struct flock canary_of(const char *address, short type)
{
	return (struct flock){ .l_type = type,
			       .l_start = (off_t)(XXH3_64bits(address, strlen(address)) >> 2),
			       .l_len = 1 };
}

/*
 * A client mounts through any rank, and tells a restarted MDS only of the locks on inodes for which
 * that rank gave it a capability. Only the rank that owns a directory answers for its statistics.
 */
static void get_auth_capability(struct cephfs *client)
{
	char text[32];

	ceph_ll_getxattr(client->mount, client->top, "ceph.dir.rbytes", text, sizeof(text),
			 client->root);
}

int cephfs_session_open(struct cephfs *client)
{
	struct flock lock = canary_of(client->address, F_RDLCK);
	int err = ceph_ll_open(client->mount, client->top, O_DIRECTORY, &client->canary,
			       client->root);

	if (err)
		return err;
	client->top_fd = ceph_open(client->mount, "/", O_DIRECTORY, 0);
	if (client->top_fd < 0)
		return client->top_fd;
	get_auth_capability(client);
	/* Where nothing can be locked nothing can be written, and a blocklisting still shows. */
	err = ceph_ll_setlk(client->mount, client->canary, &lock, CANARY_OWNER, false);
	client->has_canary = !err;
	return err == -EROFS ? 0 : err;
}

void cephfs_session_close(struct cephfs *client)
{
	if (client->top_fd >= 0)
		ceph_close(client->mount, client->top_fd);
	if (client->canary)
		ceph_ll_close(client->mount, client->canary);
}

int cephfs_has_canary(struct store_obj *dir, const char *address)
{
	struct ceph_mount_info *mount = cephfs_obj(dir)->client->mount;
	struct flock lock = canary_of(address, F_WRLCK);
	struct Fh *handle;
	int err = ASK_MDS(dir, ceph_ll_open(ON(dir), O_DIRECTORY, &handle, AS_ROOT(dir)));

	if (err)
		return err;
	err = ASK_MDS(dir, ceph_ll_getlk(mount, handle, &lock, ASKER));
	ceph_ll_close(mount, handle);
	return err ?: lock.l_type != F_UNLCK;
}

int cephfs_confirm_session(struct cephfs *client)
{
	struct flock lock = canary_of(client->address, F_WRLCK);
	int err;

	if (client->is_evicted)
		return evicted(client);
	err = CEPHFS_TIMED(WAIT_PROBE, ceph_ll_getlk(client->mount, client->canary, &lock, ASKER));
	/* A question that was on its way when the session ended is asked again in the next. */
	if (!err && client->has_canary && lock.l_type == F_UNLCK)
		return evicted(client);
	return err == -EIO || err == -ESHUTDOWN ? evicted(client) : 0;
}

/* The object may have been deleted. */
static int unless_gone(int result)
{
	return result >= 0 || result == -ENOENT || result == -ESTALE ? 0 : result;
}

/*
 * The wait for a change also ends when its rank drops the session. The capabilities go at the same
 * moment, so these questions then reach that rank, which refuses a blocklisted client.
 */
int cephfs_confirm_ranks(struct store_obj *obj, unsigned int kinds)
{
	autoput struct store_obj *found = NULL;
	size_t length;
	int err = 0;

	if (cephfs_obj(obj)->client->has_one_rank)
		return 0;
	if (kinds & CHANGES_ENTRIES)
		err = unless_gone(store_walk(obj, ANY_NAME, &found));
	if (err || !(kinds & CHANGES_INODE))
		return err;
	return unless_gone(
		ASK_MDS(obj, ceph_ll_listxattr(ON(obj), NULL, 0, &length, AS_ROOT(obj))));
}

/* An open directory always has a capability, unless the session has ended or gone stale. */
int cephfs_check_session(struct cephfs *client)
{
	struct ceph_statx stx;
	int err;

	if (!client->is_evicted && ceph_debug_get_fd_caps(client->mount, client->top_fd) > 0)
		return 0;
	err = cephfs_confirm_session(client);
	/* It was only stale, and this brings the capability back. */
	if (!err)
		CEPHFS_TIMED(WAIT_MDS, ceph_ll_getattr(client->mount, client->top, &stx,
						       CEPH_STATX_MODE, 0, client->root));
	return err;
}

int cephfs_check_result(struct cephfs *client, int result)
{
	if (result >= 0 || result == -ENOENT || result == -ENODATA)
		return result;
	if (result == -ESHUTDOWN)
		return evicted(client);
	return cephfs_check_session(client) ?: result;
}

static void ask(void *argument)
{
	struct cephfs *client = argument;

	cephfs_confirm_session(client);
	client->is_asking = false;
}

static void put(void *client)
{
	cephfs_put(client);
}

static bool can_mount_again(struct cephfs *client)
{
	struct ceph_mount_info *mount;
	int err = ceph_create_with_context(&mount, ceph_get_mount_context(client->mount));

	if (err)
		return false;
	err = *client->fs ? ceph_select_filesystem(mount, client->fs) : 0;
	err = err ?: ceph_mount(mount, *client->top_path ? client->top_path : NULL);
	ceph_shutdown(mount);
	return !err;
}

/*
 * An MDS that closes a session without blocklisting its client just ignores that client from then
 * on. Only a second client can tell this from an MDS that is down.
 */
static void await_answer(struct cephfs *client)
{
	while (client->is_asking && !client->is_evicted) {
		bool is_up = can_mount_again(client);
		struct timespec deadline = deadline_after(CATCH_UP_MS);

		while (client->is_asking && !deadline_passed(deadline))
			usleep(POLL_US);
		if (is_up && client->is_asking)
			evicted(client);
	}
}

void cephfs_probe(struct cephfs *client)
{
	int err;

	client->is_asking = true;
	err = deadline_run(deadline_after(PROBE_TIMEOUT_MS), ask, put, cephfs_get(client));
	if (!err)
		cephfs_put(client);
	else if (err == -ETIMEDOUT)
		await_answer(client);
	if (client->is_evicted)
		return;
	tracker_sync_all(client);
	cephfs_write_back(client);
	if (client->refresh_ranks)
		client->refresh_ranks(client, REFRESH_PROBE);
}

void cephfs_prepare_exit(struct cephfs *client)
{
	if (client->refresh_ranks)
		client->refresh_ranks(client, REFRESH_EXIT);
	/* The changes that are listed still have the older epoch. */
	tracker_sync_all(client);
}

/* A rank that has a replica of an inode is not told of a new birth time, and gives out the old. */
bool cephfs_can_set_btime(struct store_obj *obj)
{
	struct cephfs *client = cephfs_obj(obj)->client;

	/* An idle client does not keep track of the ranks. */
	client->has_changed = true;
	if (client->refresh_ranks)
		client->refresh_ranks(client, REFRESH_PROBE);
	return client->has_one_rank;
}
