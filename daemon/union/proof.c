// SPDX-License-Identifier: Apache-2.0
#include "union/proof.h"

static struct proof proof_of(const struct unionfs *fs, const struct image_entry *origin)
{
	return (struct proof){ image_identity(fs->image, origin), fs->image_proof };
}

bool proof_is_possible(const struct unionfs *fs, const struct image_entry *origin)
{
	struct proof proof = proof_of(fs, origin);

	return marker_proofs_agree(proof, proof);
}

int proof_store(const struct unionfs *fs, struct store_obj *copy, const struct image_entry *origin)
{
	return layer_set_mark(&fs->upper, copy, MARK_PROOF,
			      marker_format_proof(proof_of(fs, origin)).text);
}

void proof_supply(const struct unionfs *fs, struct store_obj *copy,
		  const struct image_entry *origin)
{
	if (proof_is_possible(fs, origin))
		proof_store(fs, copy, origin);
}

bool proof_fails(const struct unionfs *fs, const struct marks *marks,
		 const struct image_entry *origin)
{
	return marks->has_proof && !marker_proofs_agree(marks->proof, proof_of(fs, origin));
}
