/* SPDX-License-Identifier: Apache-2.0 */
/* Layers in CephFS. With the cluster down, any of these calls may block without limit. */
#ifndef STORE_CEPHFS_H
#define STORE_CEPHFS_H

#include "base/error.h"
#include "store/store.h"

/* A counted reference to a client. Each object holds one. */
struct cephfs;

/* Empty strings stand for Ceph's defaults. */
struct cephfs_identity {
	const char *conf, *id, *keyring, *fs;
	const char *args; /* as in CEPH_ARGS */
};

/*
 * @session names the new client to the MDS. @dead_session, unless empty, is that of a client known
 * to have died, whose capabilities would otherwise hold up the new one for a minute.
 */
int cephfs_connect(const struct cephfs_identity *identity, const char *session,
		   const char *dead_session, unsigned int timeout, struct cephfs **out,
		   struct error *error);
struct cephfs *cephfs_get(struct cephfs *client);
void cephfs_put(struct cephfs *client);

/* The directory at @path, which may lead through symbolic links. */
int cephfs_open(struct cephfs *client, const char *path, struct store_obj **out);
/* Whether the directory @outer is, or is above, @inner. */
bool cephfs_holds(struct store_obj *outer, struct store_obj *inner);

#endif
