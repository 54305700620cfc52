/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The tenant's Ceph identity and its client. A client sees one tree, so a key that is restricted
 * to several directories takes a client for each.
 */
#ifndef STORE_CEPH_CLUSTER_H
#define STORE_CEPH_CLUSTER_H

#include <pthread.h>
#include <stdatomic.h>

#include "proto/message.h"
#include "store/ceph/cephfs.h"

#define CLUSTER_MAX_CLIENTS 8

struct cluster_client {
	struct cephfs *cephfs;
	char *top; /* empty for the root */
	uint64_t memory; /* what its caches have been fitted to */
};

struct cluster {
	int run_fd;
	_Atomic uint64_t memory;
	pthread_mutex_t lock; /* held while connecting */
	struct cluster_client clients[CLUSTER_MAX_CLIENTS]; /* lock */
	size_t count; /* lock */
	struct message identity; /* lock; how the clients were configured, as fields */
	atomic_bool is_used;
};

void cluster_init(struct cluster *cluster, int run_fd);
/*
 * A client that can reach @path, and @below, the end of @path that leads there from its top.
 * It connects if need be, and lasts until cluster_close().
 */
int cluster_get(struct cluster *cluster, const struct cephfs_identity *identity, const char *path,
		struct timespec deadline, struct cephfs **out, const char **below,
		struct error *error);
/* As cephfs_limit_caches(), for all clients together. It never waits for one that is connecting. */
void cluster_fit(struct cluster *cluster, uint64_t memory);
/* Visit each client, but none while one is connecting. */
void cluster_visit(struct cluster *cluster, void (*visit)(struct cephfs *client));
/* Whether a new client could connect, with the files as they are now. */
int cluster_try_key(struct cluster *cluster, struct error *error);
/* End the sessions that dead daemons have left, which cluster_close() completes. */
void cluster_reclaim(struct cluster *cluster);
/* False if the cluster did not answer in time. */
bool cluster_close(struct cluster *cluster);

#endif
