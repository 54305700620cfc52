/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A hold tells an image store that an upper layer is written over one of its images, and where that
 * layer is. Users delete layers as they do any directory, so only the layer itself can tell whether
 * it still needs the image. A hold is a symbolic link, which is made whole in one step.
 */
#ifndef IMAGE_STORE_HOLD_H
#define IMAGE_STORE_HOLD_H

#include <fcntl.h>

#include "image_store/image_store.h"

/* In the place of a host, for a layer in CephFS. */
#define HOLD_CEPH "ceph"

struct hold {
	struct digest image;
	char host[128]; /* "NAME,MACHINE_ID", or HOLD_CEPH */
	uint64_t filesystem;
	char inode[2 * MAX_HANDLE_SZ + 16]; /* a number in CephFS, and else a file handle or "-" */
	char path[PATH_MAX]; /* empty if the hold is damaged */
	char name[NAME_MAX + 1]; /* in the image store, of one that was listed */
};

/* These two fill in where the layer is. @fd must be on a mount that shows the layer's path. */
int hold_locate_local(struct hold *hold, int fd);
int hold_locate_remote(struct hold *hold, struct store_obj *root, const char *path,
		       uint64_t filesystem);
/* What tells one CephFS from another, as far as the settings that lead to it can. */
uint64_t hold_remote_filesystem(const char *conf, const char *fs, const char *args);
bool hold_is_remote(const struct hold *hold);
/*
 * Open a local layer by its inode, wherever it has moved. -ENOENT: it has been deleted.
 * -EXDEV: its filesystem is another host's, or is not mounted here.
 */
int hold_open_local(const struct hold *hold);

/* Durably. It is no error if the image store at @root has the same already. */
int hold_add(struct store_obj *root, const struct hold *hold);
/* A result other than 0 ends the listing and is returned. */
int hold_visit(const struct image_store *image_store,
	       int (*visit)(void *context, const struct hold *hold), void *context);
int hold_remove(const struct image_store *image_store, const char *name);

#endif
