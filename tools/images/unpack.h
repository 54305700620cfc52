/* SPDX-License-Identifier: Apache-2.0 */
/* Storing a planned tree as a native layer. */
#ifndef IMAGES_UNPACK_H
#define IMAGES_UNPACK_H

#include "plan.h"

/* Fill the empty directory @root, with the data from a second reading of @layer, and sync it. */
int unpack_layer(const struct plan *plan, struct source *source, const struct manifest_layer *layer,
		 struct store_obj *root, struct error *error);

#endif
