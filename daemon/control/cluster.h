/* SPDX-License-Identifier: Apache-2.0 */
/* The tenant's one Ceph client. */
#ifndef CONTROL_CLUSTER_H
#define CONTROL_CLUSTER_H

#include "store/cephfs.h"

struct cluster {
	int run_fd;
	pthread_mutex_t lock; /* held while connecting */
	struct cephfs *client; /* lock */
	char *identity; /* lock; how the client was configured */
};

void cluster_init(struct cluster *cluster, int run_fd);
/* Connect if need be. The client lasts until cluster_close(). */
int cluster_get(struct cluster *cluster, const struct cephfs_identity *identity,
		struct timespec deadline, struct cephfs **out, struct error *error);
/* False if the cluster did not answer in time. */
bool cluster_close(struct cluster *cluster);

#endif
