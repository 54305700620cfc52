/* SPDX-License-Identifier: Apache-2.0 */
/*
 * An inventory holds all the metadata of a finished layer, and the bytes of its small files, so
 * that a few large reads take the place of a walk. docs/internals/inventory.md is the
 * specification.
 *
 * It lies beside the layer's root, which carries a marker that names it. So nothing needs to be
 * handed to a mount: the daemon finds the inventory of any lower layer in a remote store.
 */
#ifndef LAYER_INVENTORY_H
#define LAYER_INVENTORY_H

#include "base/progress.h"
#include "store/store.h"

/* Its two files, in the directory that holds the root. */
#define INVENTORY_INDEX "index"
#define INVENTORY_DATA "index.data"

/*
 * Write and sync the inventory of @tree, which is a subdirectory of @dir, in the place of any
 * earlier one. This must be the last change to @tree, which includes the times and xattrs of its
 * root. @dir may be renamed afterwards, but @tree may not.
 *
 * @progress may be NULL. It is given turns to report, and its counts are left alone. After a
 * failure the layer is as good as one that has no inventory.
 */
int inventory_write(struct store_obj *dir, struct store_obj *tree, struct progress *progress);

/* Whether @tree has a marker, sound or not. It is also true if that cannot be found out. */
bool inventory_is_named(struct store_obj *tree);
/*
 * Returns @tree as its inventory in @dir describes it: an object that, with those below it, is for
 * reading only and gives the results that @tree would. It goes back to @tree if it meets damage.
 * If the inventory does not fit, it logs why and returns another reference to @tree itself.
 *
 * @dir is NULL for the parent of @tree. @name is for the log.
 */
struct store_obj *inventory_open(struct store_obj *dir, struct store_obj *tree, const char *name);

#endif
