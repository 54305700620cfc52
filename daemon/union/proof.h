/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Proving that an origin is the file that a copy was made from. Its path, size and mtime only
 * suggest it: reproducible builds give every version of a file the same mtime.
 */
#ifndef UNION_PROOF_H
#define UNION_PROOF_H

#include "union/node.h"

/* Whether a later mount could know @origin again. If not, no copy may borrow from it. */
bool proof_is_possible(const struct unionfs *fs, const struct image_entry *origin);
int proof_store(const struct unionfs *fs, struct store_obj *copy, const struct image_entry *origin);
/*
 * For a copy that has none, and has passed the weaker tests of the first release: from now on only
 * this origin will do. If the layer has no room for it, the next mount tries again.
 */
void proof_supply(const struct unionfs *fs, struct store_obj *copy,
		  const struct image_entry *origin);
/* Whether the copy with these @marks has a proof that @origin fails. */
bool proof_fails(const struct unionfs *fs, const struct marks *marks,
		 const struct image_entry *origin);

#endif
