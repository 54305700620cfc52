/* SPDX-License-Identifier: Apache-2.0 */
/* The upper layer's own directories, which users cannot see. */
#ifndef UNION_PRIVATE_DIR_H
#define UNION_PRIVATE_DIR_H

#include "union/node.h"

/* Under the exclusive tree_lock. Open the one called @name, which is made if need be. */
int private_dir_open(struct unionfs *fs, const char *name, struct store_obj **out);

#endif
