/* SPDX-License-Identifier: Apache-2.0 */
/* SHA-256. */
#ifndef IMAGES_HASH_H
#define IMAGES_HASH_H

#include "image_store/image_store.h"

/* A zeroed one has been given no bytes yet. */
struct hash {
	void *context;
	bool has_failed;
};

void hash_add(struct hash *hash, const void *bytes, size_t size);
/* After a failure the digest is empty, and so equals no other. Either call releases @hash. */
struct digest hash_finish(struct hash *hash);
void hash_free(struct hash *hash);

/* The hash of @what must be @expected. */
int hash_verify(struct hash *hash, const struct digest *expected, const char *what,
		struct error *error);

#endif
