// SPDX-License-Identifier: Apache-2.0
/* Cutting another client off. */
#include <stdio.h>
#include <string.h>

#include "base/deadline.h"
#include "store/ceph/monitor.h"

/* Ceph's default is an hour, after which a host that was only asleep would flush its old writes. */
#define BLOCKLIST_SECONDS (365 * 24 * 3600)
#define POLL_US 5000
#define UNSEEN_US 1000000

/* It comes from a layer. With a port it could name a server, and without a nonce a whole host. */
static bool names_one_client(const char *address)
{
	char nonce[11];
	int end = 0;
	const char *tail = strstr(address, ":0/");

	if (!tail || address + strspn(address, "0123456789abcdef.:[]") != tail + 2)
		return false;
	if (sscanf(tail, ":0/%10[0-9]%n", nonce, &end) != 1 || tail[end])
		return false;
	return strtoull(nonce, NULL, 10) - 1 < UINT32_MAX;
}

static int order_blocklist(rados_t cluster, const char *address, struct error *error)
{
	char text[STORE_ADDRESS_SIZE + 128];
	const char *command = text;
	int err;

	snprintf(
		text, sizeof(text),
		"{\"prefix\":\"osd blocklist\",\"blocklistop\":\"add\",\"addr\":\"%s\",\"expire\":%d.0}",
		address, BLOCKLIST_SECONDS);
	err = rados_mon_command(cluster, &command, 1, "", 0, NULL, NULL, NULL, NULL);
	if (err == -EACCES || err == -EPERM)
		return error_set(
			error, -EACCES,
			"the Ceph key may not blocklist its owner; that takes the monitor capability 'allow command \"osd blocklist\"'");
	err = err ?: rados_wait_for_latest_osdmap(cluster);
	return err ? error_errno(error, err, "cannot blocklist %s", address) : 0;
}

static int blocklist(struct cephfs *client, const char *address, struct error *error)
{
	autodisconnect rados_t cluster = NULL;

	return monitor_connect(client, &cluster, error) ?: order_blocklist(cluster, address, error);
}

/* The other client's top is @dir or above it. */
static int await_close(struct store_obj *dir, const char *address, struct timespec deadline)
{
	autoput struct store_obj *parent = NULL;
	int err;

	while ((err = cephfs_has_canary(dir, address)) > 0) {
		if (deadline_passed(deadline))
			return -ETIMEDOUT;
		usleep(POLL_US);
	}
	err = err ?: cephfs_parent(dir, &parent);
	if (err)
		return err == -ENOENT ? 0 : err;
	return await_close(parent, address, deadline);
}

/*
 * The MDS closes the session once it has the new map. From then on it gives no client a capability
 * without that map, and such a client's first request brings an OSD up to date.
 */
int cephfs_fence(struct store_obj *dir, const char *address, struct timespec deadline,
		 struct error *error)
{
	struct cephfs *client = cephfs_obj(dir)->client;
	int err;

	if (!names_one_client(address) || !strcmp(address, client->address))
		return error_set(
			error, -EINVAL,
			"its owner record does not name another Ceph client that could be fenced");
	err = blocklist(client, address, error);
	if (err)
		return err;
	err = await_close(dir, address, deadline);
	return err ? error_errno(error, err, "the metadata server has not dropped %s", address) : 0;
}

void cephfs_await_fences(struct store_obj *dir)
{
	if (cephfs_obj(dir)->client->is_restricted)
		usleep(UNSEEN_US);
}
