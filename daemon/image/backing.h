/* SPDX-License-Identifier: Apache-2.0 */
/* Choosing which of an image's files can be backing files for passthrough, and opening them. */
#ifndef IMAGE_BACKING_H
#define IMAGE_BACKING_H

#include "cache/cache.h"
#include "image/image.h"

/* An ELF file of up to this size is fetched when it is opened. */
#define BACKING_FETCH_MAX (256ULL << 20)

/* Classes of the files that can be shared. */
#define BACKING_ANY FUSEBPF_CLASS(0)
#define BACKING_ELF FUSEBPF_CLASS(1)
#define BACKING_LARGE FUSEBPF_CLASS(2) /* too large for the maps */

/* Read what the next two need. If that fails the file stays unknown. */
void backing_classify(struct image *image, const struct image_entry *entry);
bool backing_is_known(const struct image *image, const struct image_entry *entry);
/* A file that is unknown is in every class that it might be in. */
uint32_t backing_classes(const struct image *image, const struct image_entry *entry);

/* As cache_pin(), for a file that is shareable. */
int backing_pin(struct image *image, const struct image_entry *entry, struct cache_pin **pin);

/* Give the file a share in the fast path, which the image must have. Failure only costs time. */
void backing_make_share(struct image *image, const struct image_entry *entry);
/* The key of that share. */
struct fusebpf_data_id backing_data_id(const struct image *image, const struct image_entry *entry);
void backing_close_share(struct image *image, uint64_t handle);

#endif
