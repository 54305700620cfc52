/* SPDX-License-Identifier: Apache-2.0 */
/* What objects are charged, as found in the upper layer. No function is called under tree_lock. */
#ifndef UNION_USAGE_MEASURE_H
#define UNION_USAGE_MEASURE_H

#include "union/node.h"

#define USAGE_BLOCK 4096ULL

struct union_usage charge_cost(const struct charge *charge);
/* Of an object with no xattrs and one name, which borrows nothing. */
struct charge charge_of(mode_t mode, uint64_t size);
/* Of an xattr with a value of @size bytes. */
uint32_t charge_of_xattr(const char *stored, size_t size);

/* Add the xattrs of @obj to @charge. */
int measure_xattrs(struct store_obj *obj, struct charge *charge);
/* Under either of the node's locks, with its map loaded: the bytes that it borrows of the range. */
uint64_t measure_borrowed(const struct node *node, uint64_t offset, uint64_t end);
int measure_node(struct node *node, struct charge *charge);
/* Of a layer that is not changing. -E2BIG: it has more than @max_names. */
int measure_layer(const struct layer *layer, uint64_t max_names, struct union_usage *total);

#endif
