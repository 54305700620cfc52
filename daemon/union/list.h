/* SPDX-License-Identifier: Apache-2.0 */
/* Listing directories. */
#ifndef UNION_LIST_H
#define UNION_LIST_H

#include "union/node.h"

/* Under tree_lock. -ENOTEMPTY if the directory shows a name. */
int list_check_empty(struct node *dir);

#endif
