/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The lower layers of a mount with image=. Its options have the store as their one lower layer,
 * until imported_open() puts the image's layers in its place.
 */
#ifndef IMAGE_STORE_IMPORTED_H
#define IMAGE_STORE_IMPORTED_H

#include "proto/options.h"
#include "image_store/tag.h"

/* A zeroed one may be closed. */
struct imported {
	struct image_store image_store;
	struct tag tag; /* it has no name if the image was asked for by its id */
};

struct imported_request {
	const char *name; /* as image= gives it */
	/* These may be NULL. A name that has moved on still means the image that they know. */
	const struct digest *resumed; /* the predecessor's */
	const struct tag *recorded; /* the one that the upper layer needs */
	struct timespec deadline;
};

/* Find the image in the store at @root, and keep it from being removed. */
int imported_pin(struct imported *imported, struct store_obj *root,
		 const struct imported_request *request, struct error *error);
int imported_open(struct imported *imported, struct options *options, struct error *error);
/* The root of the layer that imported_open() has put at @index. */
int imported_open_layer(struct imported *imported, const struct options *options, size_t index,
			struct store_obj **out);
void imported_close(struct imported *imported);

/* For the keeper, on a local store: the store's descriptor, and the one that has the pin. */
#define IMPORTED_FDS 2
void imported_describe(const struct imported *imported, int fds[IMPORTED_FDS]);

#endif
