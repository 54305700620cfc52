/* SPDX-License-Identifier: Apache-2.0 */
/* A short connection to the monitors, with a client's configuration and key. */
#ifndef STORE_CEPH_MONITOR_H
#define STORE_CEPH_MONITOR_H

#include <rados/librados.h>

#include "store/ceph/client.h"

#define autodisconnect cleanup(monitor_disconnect)

int monitor_connect(struct cephfs *client, rados_t *out, struct error *error);
void monitor_disconnect(rados_t *cluster);

#endif
