/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The lower layers of a mount with image=. Its options have the store as their one lower layer,
 * until imported_open() puts the image's layers in its place.
 */
#ifndef CONTROL_IMPORTED_H
#define CONTROL_IMPORTED_H

#include "base/options.h"
#include "depot/depot.h"

/* A zeroed one may be closed. */
struct imported {
	struct depot depot;
	struct digest id;
};

/*
 * Find the image in the store at @root, and keep it from being removed. @id, unless NULL, is the one
 * that a predecessor found, since the name may have moved on.
 */
int imported_pin(struct imported *imported, struct store_obj *root, const char *name,
		 const struct digest *id, struct timespec deadline, struct error *error);
int imported_open(struct imported *imported, struct options *options, struct error *error);
/* The root of the layer that imported_open() has put at @index. */
int imported_open_layer(struct imported *imported, const struct options *options, size_t index,
			struct store_obj **out);
void imported_close(struct imported *imported);

/* For the keeper, on a local store: the store's descriptor, and the one that has the pin. */
#define IMPORTED_FDS 2
void imported_describe(const struct imported *imported, int fds[IMPORTED_FDS]);

#endif
