/* SPDX-License-Identifier: Apache-2.0 */
#ifndef VOLUME_NAMES_LIST_H
#define VOLUME_NAMES_LIST_H

#include "volume/node.h"

/* It accepts NULL. */
void vlisting_put(struct vlisting *listing);
int volume_list(struct tree *tree, uint64_t dir, uint64_t offset, tree_visit_t *visit,
		void *context);

#endif
