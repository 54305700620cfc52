/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The images and lower layers that a tenant's mounts use. A layer may change whenever no mount
 * uses it, so all that is known of it, but for the cache's data, goes with its last mount.
 */
#ifndef IMAGE_IMAGE_TABLE_H
#define IMAGE_IMAGE_TABLE_H

#include "cache/cache.h"
#include "host/idmap.h"
#include "image/image.h"

struct image_table;
/* One mount's hold on an image. */
struct image_ref;

/* With the catalog, what a successor needs in order to know an image by the same numbers. */
struct image_numbers {
	uint64_t serial;
	struct {
		uint64_t dev, ino;
		uint64_t space;
	} layers[];
};

struct image_request {
	struct store_obj *const *roots; /* topmost first */
	size_t count;
	const char *holder;
	struct timespec deadline;
	const char *base_id; /* of the imported image that is all but the top layer, or NULL */
	size_t culprit; /* out: the layer that an error is about, or @count */
	/* These are NULL, except to resume a predecessor's image. */
	const struct image_numbers *numbers;
	const int *catalog_fds;
	/* Mounts that show other ids get another image, since the fast path has ids as shown. */
	const struct idmap *ids;
};

/* @catalog_dir may be -1 and @fb NULL. They and @cache must outlive the table. */
int image_table_new(struct cache *cache, int catalog_dir, uint64_t catalog_memory,
		    struct fusebpf *fb, struct image_table **out);
/* Before the first image: take serial numbers from a counter that outlasts the daemon. */
void image_table_count_from(struct image_table *table, _Atomic uint64_t *serials);
void image_table_free(struct image_table *table);

int image_table_get(struct image_table *table, struct image_request *request,
		    struct image_ref **ref, struct image **image, struct error *error);
/* @numbers has room for each layer. The descriptors and the roots last as long as @ref. */
void image_table_describe(const struct image_ref *ref, struct image_numbers *numbers,
			  int catalog_fds[CATALOG_FDS]);
struct store_obj *image_table_root(const struct image_ref *ref, size_t layer);
/* The mount is gone, though its last requests may still use the image. No I/O. */
void image_table_retire(struct image_ref *ref);
/* Have those who wait for its lower layers go on waiting. No I/O. */
void image_table_show_progress(const struct image_ref *ref);
void image_table_put(struct image_ref *ref);

#endif
