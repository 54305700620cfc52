/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The inode numbers that users see. They must never change, so docs/internals/format.md specifies
 * them. All are below 2^53, since JavaScript keeps them in doubles.
 */
#ifndef LAYER_NUMBER_H
#define LAYER_NUMBER_H

#include "layer/layer.h"

/* @ino is from layer_ino(). Lower layers have the levels from 1 at the bottom to @lower_count. */
uint64_t number_in_lower(const struct layer *layer, uint64_t ino, size_t level, size_t lower_count);
uint64_t number_in_upper(const struct layer *layer, uint64_t ino, size_t lower_count);

#endif
