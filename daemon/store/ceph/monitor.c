// SPDX-License-Identifier: Apache-2.0
/* libcephfs cannot talk to the monitors, so this uses librados. */
#include "store/ceph/monitor.h"

int monitor_connect(struct cephfs *client, rados_t *out, struct error *error)
{
	rados_t cluster;
	int err = rados_create_with_context(&cluster, ceph_get_mount_context(client->mount));

	if (err)
		return error_errno(error, err, "cannot make a Ceph client");
	err = rados_connect(cluster);
	if (err) {
		rados_shutdown(cluster);
		return error_errno(error, err, "cannot connect to the monitors");
	}
	*out = cluster;
	return 0;
}

void monitor_disconnect(rados_t *cluster)
{
	if (*cluster)
		rados_shutdown(*cluster);
}
