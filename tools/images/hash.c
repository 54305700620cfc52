// SPDX-License-Identifier: Apache-2.0
#include "hash.h"

#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>

void hash_add(struct hash *hash, const void *bytes, size_t size)
{
	if (!hash->context && !hash->has_failed) {
		hash->context = EVP_MD_CTX_new();
		hash->has_failed =
			!hash->context || !EVP_DigestInit_ex(hash->context, EVP_sha256(), NULL);
	}
	hash->has_failed = hash->has_failed || !EVP_DigestUpdate(hash->context, bytes, size);
}

struct digest hash_finish(struct hash *hash)
{
	unsigned char bytes[DIGEST_LENGTH / 2];
	struct digest digest = { "" };

	hash_add(hash, "", 0);
	if (!hash->has_failed && EVP_DigestFinal_ex(hash->context, bytes, NULL))
		for (size_t i = 0; i < sizeof(bytes); i++)
			snprintf(digest.hex + 2 * i, 3, "%02x", bytes[i]);
	hash_free(hash);
	return digest;
}

void hash_free(struct hash *hash)
{
	EVP_MD_CTX_free(take(&hash->context));
}

int hash_verify(struct hash *hash, const struct digest *expected, const char *what,
		struct error *error)
{
	const struct digest found = hash_finish(hash);

	if (!*found.hex)
		return error_set(error, -ENOMEM, "cannot compute a digest");
	if (!strcmp(found.hex, expected->hex))
		return 0;
	return error_set(error, -EBADMSG,
			 "wrong digest: %.300s has " DIGEST_PREFIX "%s, not " DIGEST_PREFIX "%s",
			 what, found.hex, expected->hex);
}
