/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Reading an image store: the directory that store= names, where imported images are kept.
 * docs/internals/image-store.md is the specification. Errors do not name the image store.
 */
#ifndef IMAGE_STORE_IMAGE_STORE_H
#define IMAGE_STORE_IMAGE_STORE_H

#include <limits.h>

#include "base/error.h"
#include "store/locker.h"

#define IMAGE_STORE_VERSION 1
#define IMAGE_STORE_MAGIC "tenantfs image store "

#define IMAGE_STORE_FORMAT "format"
#define IMAGE_STORE_LOCK "lock"
#define IMAGE_STORE_NAMES "names"
#define IMAGE_STORE_IMAGES "images"
#define IMAGE_STORE_LAYERS "layers"
#define IMAGE_STORE_HOLDS "holds"
#define IMAGE_STORE_STAGING "staging"
/* In a layer's directory. */
#define IMAGE_STORE_TREE "tree"
#define IMAGE_STORE_SIZE "size"
#define IMAGE_STORE_LAYER_VERSION "version"

/* Of an image's configuration, and of any other JSON that describes images. */
#define IMAGE_STORE_MAX_JSON (4 << 20)
/* A configuration may hold anything in the fields that are not read. */
#define IMAGE_STORE_JSON_FLAGS (JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL)

#define DIGEST_PREFIX "sha256:"
#define DIGEST_LENGTH 64

struct digest {
	char hex[DIGEST_LENGTH + 1];
};

/* A zeroed one may be closed. */
struct image_store {
	struct store_obj *root;
	struct store_locker *locker;
};

struct stored_image {
	struct digest *layers; /* lowest first */
	size_t count;
	size_t listed; /* by the configuration. If that is 0, an empty layer stands in. */
	char created[40]; /* as the configuration spells it, or empty */
};

/* From the digits alone, and from the text with its prefix. That may be NULL. */
bool digest_from_hex(const char *hex, struct digest *digest);
bool digest_parse(const char *text, struct digest *digest);
bool digest_equal(const struct digest *a, const struct digest *b);

/* -ENOENT: @root is no image store. */
int image_store_open(struct image_store *image_store, struct store_obj *root, struct error *error);
/* It releases the locks. */
void image_store_close(struct image_store *image_store);

/* The entry @name of one of the image store's directories. */
int image_store_walk(const struct image_store *image_store, const char *dir, const char *name,
		     struct store_obj **out);
/* As store_list(), but a missing directory is an empty one. */
int image_store_visit(const struct image_store *image_store, const char *dir, store_visit_t *visit,
		      void *context);
/* The entries of @dir that are named by a digest. The caller frees @digests in any case. */
int image_store_list(const struct image_store *image_store, const char *dir,
		     struct digest **digests, size_t *count);
/* A file of up to IMAGE_STORE_MAX_JSON bytes, and an uncounted NUL. The caller frees @text. */
ssize_t image_store_load(struct store_obj *dir, const char *path, char **text);

/* Call stored_image_free() whatever the result of these two. */
int image_store_parse_image(const char *text, size_t length, struct stored_image *image,
			    struct error *error);
int image_store_read_image(const struct image_store *image_store, const struct digest *id,
			   struct stored_image *image, struct error *error);
void stored_image_free(struct stored_image *image);

/*
 * Whoever needs an image, a layer or a staging directory holds a shared lock on its digest, and
 * whoever removes one an exclusive lock. Neither writes anything, so a read-only Ceph key can pin
 * an image, and no lock outlasts its holder's session.
 */
int image_store_pin(struct image_store *image_store, const struct digest *digest,
		    struct timespec deadline);
/* -EAGAIN: another has it. This may be used on nothing that @image_store has pinned. */
int image_store_lock_exclusive(struct image_store *image_store, const struct digest *digest);
void image_store_release(struct image_store *image_store, const struct digest *digest);
/* 1 if another has it. */
int image_store_is_pinned(struct image_store *image_store, const struct digest *digest);

#endif
