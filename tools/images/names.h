/* SPDX-License-Identifier: Apache-2.0 */
/* Changing an image store's names. Each is locked, so no removal takes one that has just moved. */
#ifndef IMAGES_NAMES_H
#define IMAGES_NAMES_H

#include "image_store/tag.h"
#include "staging.h"

/* Wait for the lock of @name. image_store_release() takes @lock. */
int names_lock(struct image_store *image_store, const char *name, struct digest *lock);
/* Make the name, or move it, for good. */
int names_set(struct staging *staging, const struct tag *tag);
/* -ENOENT: it no longer leads to that image. @dir is the image store's names, and is not synced. */
int names_remove(struct image_store *image_store, struct store_obj *dir, const struct tag *tag);

#endif
