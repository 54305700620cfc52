/* SPDX-License-Identifier: Apache-2.0 */
/* Reaching the directory that store= names, on CephFS through a client of its own. */
#ifndef IMAGES_SITE_H
#define IMAGES_SITE_H

#include "proto/options.h"
#include "store/cephfs.h"

struct site;

#define autosite cleanup(site_close_scoped)

/* @options are those of a mount with image=. With @creates, missing directories are made. */
int site_open(const struct options *options, bool creates, struct site **out, struct error *error);
/* The same for a directory in CephFS, but it only connects, and has no root. */
int site_connect(const struct options *options, struct site **out, struct error *error);
/* These stay the site's. A local one has an identity too. */
struct store_obj *site_root(const struct site *site);
const struct cephfs_identity *site_identity(const struct site *site);
/* Any directory of the site's CephFS: the one numbered @ino, or else the one at @path. */
int site_find(struct site *site, const char *path, uint64_t ino, struct store_obj **out);
/* Once all objects have been put. */
void site_close_scoped(struct site **site);
/* Whether a thread has been left behind in libcephfs, and would hold up its destructors. */
bool site_is_stuck(void);

/* A directory that only its owner can enter. It is no error if it exists. @out may be NULL. */
int site_make_dir(struct store_obj *dir, const char *name, struct store_obj **out);

#endif
