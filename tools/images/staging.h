/* SPDX-License-Identifier: Apache-2.0 */
/*
 * All that enters or leaves an image store does so by a rename, from or to a directory that only
 * one command uses. So whatever a kill leaves half done is in there.
 */
#ifndef IMAGES_STAGING_H
#define IMAGES_STAGING_H

#include "image_store/image_store.h"

/* A zeroed one may be closed. */
struct staging {
	struct image_store *image_store;
	struct digest name;
	struct store_obj *dir;
};

/* As image_store_open(), but @root is made an image store if it is none. */
int staging_open_image_store(struct image_store *image_store, struct store_obj *root,
			     struct error *error);

int staging_open(struct staging *staging, struct image_store *image_store);
/* Remove it, with all that it holds. */
int staging_close(struct staging *staging);
/* Move @name out of @dir, for the next sweep to remove. This works in a full store too. */
int staging_abandon(struct image_store *image_store, struct store_obj *dir, const char *name);
/* Remove what has been abandoned, also by commands that have died. Call it with none open. */
int staging_sweep(struct image_store *image_store);

/* Make a file, and sync it. */
int staging_write(struct store_obj *dir, const char *name, const void *bytes, size_t size);
/* Move @name, for good, to the same name in the image store's directory @to. */
int staging_publish(struct staging *staging, const char *name, const char *to);

#endif
