/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The images and lower layers that a tenant's mounts use. A layer may change whenever no mount
 * uses it, so all that is known of it, but for the cache's data, goes with its last mount.
 */
#ifndef IMAGE_SHELF_H
#define IMAGE_SHELF_H

#include "cache/cache.h"
#include "image/image.h"

struct shelf;
/* One mount's hold on an image. */
struct loan;

struct shelf_request {
	struct store_obj *const *roots; /* topmost first */
	size_t count;
	const char *holder;
	struct timespec deadline;
	size_t culprit; /* out: the layer that an error is about, or @count */
};

/* @catalog_dir may be -1 and @fb NULL. They and @cache must outlive the shelf. */
int shelf_new(struct cache *cache, int catalog_dir, uint64_t catalog_memory, struct fusebpf *fb,
	      struct shelf **out);
void shelf_free(struct shelf *shelf);

int shelf_borrow(struct shelf *shelf, struct shelf_request *request, struct loan **loan,
		 struct image **image, struct error *error);
/* The mount is gone, though its last requests may still use the image. No I/O. */
void shelf_retire(struct loan *loan);
void shelf_return(struct loan *loan);

#endif
