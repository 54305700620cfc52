/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Bringing a stored layer of version 1 up to date. Upper layers borrow from its very files, so it
 * is neither replaced nor are they touched: only its implied directories get their marker.
 */
#ifndef IMAGES_UPGRADE_H
#define IMAGES_UPGRADE_H

#include "plan.h"

/* -ESTALE: @tree differs from @plan in more than the markers, and is left as it is. */
int upgrade_layer(const struct plan *plan, struct store_obj *tree, struct error *error);

#endif
