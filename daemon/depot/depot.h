/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Reading a depot: the directory that store= names, where imported images are kept. docs/images.md
 * is the specification. Errors do not name the depot.
 */
#ifndef DEPOT_DEPOT_H
#define DEPOT_DEPOT_H

#include <limits.h>

#include "base/error.h"
#include "store/shared.h"

#define DEPOT_VERSION 1
#define DEPOT_MAGIC "tenantfs image store "

#define DEPOT_FORMAT "format"
#define DEPOT_LOCK "lock"
#define DEPOT_NAMES "names"
#define DEPOT_IMAGES "images"
#define DEPOT_LAYERS "layers"
#define DEPOT_HOLDS "holds"
#define DEPOT_STAGING "staging"
/* In a layer's directory. */
#define DEPOT_TREE "tree"
#define DEPOT_SIZE "size"
#define DEPOT_LAYER_VERSION "version"

/* Of an image's configuration, and of any other JSON that describes images. */
#define DEPOT_MAX_JSON (4 << 20)
/* A configuration may hold anything in the fields that are not read. */
#define DEPOT_JSON_FLAGS (JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL)

#define DIGEST_PREFIX "sha256:"
#define DIGEST_LENGTH 64

struct digest {
	char hex[DIGEST_LENGTH + 1];
};

/* A zeroed one may be closed. */
struct depot {
	struct store_obj *root;
	struct store_locker *locker;
};

struct depot_image {
	struct digest *layers; /* lowest first */
	size_t count;
	size_t listed; /* by the configuration. If that is 0, an empty layer stands in. */
	char created[40]; /* as the configuration spells it, or empty */
};

/* From the digits alone, and from the text with its prefix. That may be NULL. */
bool digest_from_hex(const char *hex, struct digest *digest);
bool digest_parse(const char *text, struct digest *digest);
bool digest_equal(const struct digest *a, const struct digest *b);

/* -ENOENT: @root is no depot. */
int depot_open(struct depot *depot, struct store_obj *root, struct error *error);
/* It releases the locks. */
void depot_close(struct depot *depot);

/* The entry @name of one of the depot's directories. */
int depot_walk(const struct depot *depot, const char *dir, const char *name,
	       struct store_obj **out);
/* As store_list(), but a missing directory is an empty one. */
int depot_visit(const struct depot *depot, const char *dir, store_visit_t *visit, void *context);
/* The entries of @dir that are named by a digest. The caller frees @digests, whatever the result. */
int depot_list(const struct depot *depot, const char *dir, struct digest **digests, size_t *count);
/* A file of up to DEPOT_MAX_JSON bytes, with an uncounted NUL after it. The caller frees @text. */
ssize_t depot_load(struct store_obj *dir, const char *path, char **text);

/* Call depot_image_free() whatever the result of these two. */
int depot_parse_image(const char *text, size_t length, struct depot_image *image,
		      struct error *error);
int depot_read_image(const struct depot *depot, const struct digest *id, struct depot_image *image,
		     struct error *error);
void depot_image_free(struct depot_image *image);

/*
 * Whoever needs an image, a layer or a staging directory holds a shared lock on its digest, and
 * whoever removes one an exclusive lock. Neither writes anything, so a read-only Ceph key can pin
 * an image, and no lock outlasts its holder's session.
 */
int depot_pin(struct depot *depot, const struct digest *digest, struct timespec deadline);
/* -EAGAIN: another has it. This may be used on nothing that @depot has pinned. */
int depot_seize(struct depot *depot, const struct digest *digest);
void depot_release(struct depot *depot, const struct digest *digest);
/* 1 if another has it. */
int depot_is_pinned(struct depot *depot, const struct digest *digest);

#endif
