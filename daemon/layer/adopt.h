/* SPDX-License-Identifier: Apache-2.0 */
/* Making a directory an upper layer. */
#ifndef LAYER_ADOPT_H
#define LAYER_ADOPT_H

#include "layer/layer.h"

/* Give @layer this format, unless it has it. The error does not name the layer. */
int adopt_layer(struct layer *layer, struct error *error);

#endif
