/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The images and lower layers that a tenant's mounts use. A layer may change whenever no mount
 * uses it, so all that is known of it, but for the cache's data, goes with its last mount.
 */
#ifndef IMAGE_SHELF_H
#define IMAGE_SHELF_H

#include "host/idmap.h"
#include "cache/cache.h"
#include "image/image.h"

struct shelf;
/* One mount's hold on an image. */
struct loan;

/* With the catalog, what a successor needs in order to know an image by the same numbers. */
struct shelf_memo {
	uint64_t serial;
	struct {
		uint64_t dev, ino;
		uint64_t space;
	} layers[];
};

struct shelf_request {
	struct store_obj *const *roots; /* topmost first */
	size_t count;
	const char *holder;
	struct timespec deadline;
	const char *base_id; /* of the imported image that is all but the top layer, or NULL */
	size_t culprit; /* out: the layer that an error is about, or @count */
	/* These are NULL, except to resume a predecessor's image. */
	const struct shelf_memo *memo;
	const int *catalog_fds;
	/* Mounts that show other ids get another image, since the fast path has ids as shown. */
	const struct idmap *ids;
};

/* @catalog_dir may be -1 and @fb NULL. They and @cache must outlive the shelf. */
int shelf_new(struct cache *cache, int catalog_dir, uint64_t catalog_memory, struct fusebpf *fb,
	      struct shelf **out);
/* Before any loan: take serial numbers from a counter that outlasts the daemon. */
void shelf_count_from(struct shelf *shelf, _Atomic uint64_t *serials);
void shelf_free(struct shelf *shelf);

int shelf_borrow(struct shelf *shelf, struct shelf_request *request, struct loan **loan,
		 struct image **image, struct error *error);
/* @memo has room for each layer. The descriptors and the roots stay the loan's. */
void shelf_describe(const struct loan *loan, struct shelf_memo *memo, int catalog_fds[CATALOG_FDS]);
struct store_obj *shelf_root(const struct loan *loan, size_t layer);
/* The mount is gone, though its last requests may still use the image. No I/O. */
void shelf_retire(struct loan *loan);
void shelf_return(struct loan *loan);

#endif
