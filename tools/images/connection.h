/* SPDX-License-Identifier: Apache-2.0 */
/* Reaching the directory that store= names, on CephFS through a client of its own. */
#ifndef IMAGES_CONNECTION_H
#define IMAGES_CONNECTION_H

#include "proto/options.h"
#include "store/ceph/cephfs.h"

struct connection;

#define autoconnection cleanup(connection_close_scoped)

/* @options are those of a mount with image=. With @creates, missing directories are made. */
int connection_open(const struct options *options, bool creates, struct connection **out,
		    struct error *error);
/* The same for a directory in CephFS, but it only connects, and has no root. */
int connection_connect(const struct options *options, struct connection **out, struct error *error);
/* These stay the connection's. A local one has an identity too. */
struct store_obj *connection_root(const struct connection *connection);
const struct cephfs_identity *connection_identity(const struct connection *connection);
/* Any directory of the connection's CephFS: the one numbered @ino, or else the one at @path. */
int connection_find(struct connection *connection, const char *path, uint64_t ino,
		    struct store_obj **out);
/* Once all objects have been put. */
void connection_close_scoped(struct connection **connection);
/* Whether a thread has been left behind in libcephfs, and would hold up its destructors. */
bool connection_is_stuck(void);

/* A directory that only its owner can enter. It is no error if it exists. @out may be NULL. */
int connection_make_dir(struct store_obj *dir, const char *name, struct store_obj **out);

#endif
