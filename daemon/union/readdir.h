/* SPDX-License-Identifier: Apache-2.0 */
/* Listing a directory: the names of its copy, merged with those of the image. */
#ifndef UNION_READDIR_H
#define UNION_READDIR_H

#include "union/node.h"

/* Under tree_lock. -ENOTEMPTY if the directory shows a name. */
int readdir_check_empty(struct node *dir);

#endif
