/* SPDX-License-Identifier: Apache-2.0 */
/* Changing a depot's names. A lock on each keeps a removal from taking one that has just moved. */
#ifndef IMAGES_NAMES_H
#define IMAGES_NAMES_H

#include "depot/tag.h"
#include "staging.h"

/* Wait for the lock of @name. depot_release() takes @lock. */
int names_lock(struct depot *depot, const char *name, struct digest *lock);
/* Make the name, or move it, for good. */
int names_set(struct staging *staging, const struct tag *tag);
/* -ENOENT: it no longer leads to that image. @dir is the depot's names, and is not synced. */
int names_remove(struct depot *depot, struct store_obj *dir, const struct tag *tag);

#endif
