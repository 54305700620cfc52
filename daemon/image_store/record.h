/* SPDX-License-Identifier: Apache-2.0 */
/* An upper layer's record of the image that it is written over: its id, and its name then. */
#ifndef IMAGE_STORE_RECORD_H
#define IMAGE_STORE_RECORD_H

#include "image_store/tag.h"
#include "layer/layer.h"

struct image_record {
	struct layer layer;
	struct tag image; /* its id is empty if there is no record */
	bool is_empty; /* the layer holds no change, and so needs no image */
	bool has_empty_tree; /* though a log may hold changes */
};

/* It borrows @root. The error does not name the layer. */
int image_record_read(struct image_record *record, struct store_obj *root, struct error *error);
/* Decide @is_empty by @view, the root of a staged store that has the layer's log. */
int image_record_look_through(struct image_record *record, struct store_obj *view,
			      struct error *error);
/* An @image with an empty id removes the record. */
int image_record_write(struct image_record *record, const struct tag *image);
/* The image that the layer cannot do without, or NULL. */
const struct tag *image_record_needs(const struct image_record *record);

#endif
