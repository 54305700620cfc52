// SPDX-License-Identifier: Apache-2.0
/*
 * A rename leaves the client with the old time and link count of the source directory. Asking costs
 * a request, so the latest such directory waits until they are needed, or another takes its place.
 */
#include "store/ceph/client.h"

/* Only reading such a statistic makes the client ask the MDS while it holds capabilities. */
static void ask(struct cephfs *client, struct Inode *dir)
{
	char text[32];

	cephfs_charge();
	CEPHFS_CALL(client, WAIT_MDS,
		    ceph_ll_getxattr(client->mount, dir, "ceph.dir.subdirs", text, sizeof(text),
				     client->root));
}

/* Under stale_lock. Whoever finds the place empty must find the directory fresh. */
static void refresh_stale_dir(struct cephfs *client)
{
	if (!client->stale_dir)
		return;
	ask(client, client->stale_dir);
	cephfs_drop_stale(client);
}

void cephfs_mark_stale(struct store_obj *dir)
{
	struct cephfs *client = cephfs_obj(dir)->client;
	struct ceph_statx stx;
	struct Inode *held;

	guard(&client->stale_lock);
	if (client->stale_dir == cephfs_obj(dir)->inode)
		return;
	refresh_stale_dir(client);
	if (ASK_MDS(dir,
		    ceph_ll_lookup(ON(dir), ".", &held, &stx, 0, AT_STATX_DONT_SYNC, AS_ROOT(dir))))
		ask(client, cephfs_obj(dir)->inode);
	else
		client->stale_dir = held;
}

void cephfs_refresh_if_stale(struct store_obj *obj)
{
	struct cephfs *client = cephfs_obj(obj)->client;

	if (client->stale_dir != cephfs_obj(obj)->inode)
		return;
	guard(&client->stale_lock);
	if (client->stale_dir == cephfs_obj(obj)->inode)
		refresh_stale_dir(client);
}

void cephfs_drop_stale(struct cephfs *client)
{
	struct Inode *dir = atomic_exchange(&client->stale_dir, NULL);

	if (dir)
		ceph_ll_put(client->mount, dir);
}
