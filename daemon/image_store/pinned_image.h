/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The lower layers of a mount with image=. Its options have the image store as their one lower
 * layer, until pinned_image_open() puts the image's layers in its place.
 */
#ifndef IMAGE_STORE_PINNED_IMAGE_H
#define IMAGE_STORE_PINNED_IMAGE_H

#include "image_store/tag.h"
#include "proto/options.h"

/* Closing its image store ends the pin. */
struct pinned_image {
	struct image_store image_store;
	struct tag tag; /* it has no name if the image was asked for by its id */
};

struct pinned_image_request {
	const char *name; /* as image= gives it */
	/* These may be NULL. A name that has moved on still means the image that they know. */
	const struct digest *resumed; /* the predecessor's */
	const struct tag *recorded; /* the one that the upper layer needs */
	struct timespec deadline;
};

/* Find the image in the image store at @root, and keep it from being removed. */
int pinned_image_find(struct pinned_image *pinned, struct store_obj *root,
		      const struct pinned_image_request *request, struct error *error);
int pinned_image_open(struct pinned_image *pinned, struct options *options, struct error *error);
/* The root of the layer that pinned_image_open() has put at @index. */
int pinned_image_open_layer(struct pinned_image *pinned, const struct options *options,
			    size_t index, struct store_obj **out);

#endif
