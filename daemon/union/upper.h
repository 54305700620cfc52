/* SPDX-License-Identifier: Apache-2.0 */
/* Owning the upper layer and its work directory. In CephFS, both are used through a staged store. */
#ifndef UNION_UPPER_H
#define UNION_UPPER_H

#include "union/fs.h"

int upper_open(struct unionfs *fs, struct union_setup *setup, struct error *error);
/* Make every change so far durable, and part of the layer's plain tree. */
int upper_sync(struct unionfs *fs);
/*
 * Once no node is left, and also after upper_open() has failed. It says whether all is durable.
 * @is_saved: no block map or write has been lost.
 */
int upper_close(struct unionfs *fs, bool is_saved);

#endif
