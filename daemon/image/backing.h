/* SPDX-License-Identifier: Apache-2.0 */
/* Choosing which of an image's files can be backing files, and opening them. */
#ifndef IMAGE_BACKING_H
#define IMAGE_BACKING_H

#include "cache/cache.h"
#include "image/image.h"

/* A file of up to this size is fetched whole so that it can be shared. */
#define BACKING_FETCH_MAX (256ULL << 20)

/* Classes of the files that can be opened for passthrough. */
#define BACKING_ANY (1U << 0)
#define BACKING_ELF (1U << 1)

/* Read what the next two need. If that fails the file stays unknown. */
void backing_classify(struct image *image, const struct image_entry *entry);
bool backing_is_known(const struct image *image, const struct image_entry *entry);
/* A file that is unknown is in every class that it might be in. */
uint32_t backing_classes(const struct image *image, const struct image_entry *entry);

/* As cache_pin(), for a file that is shareable. */
int backing_pin(struct image *image, const struct image_entry *entry, struct cache_pin **pin);

/* Its content in the fast path, which the image must have for the next two. */
struct fusebpf_data_id backing_data_id(const struct image *image, const struct image_entry *entry);
/* Whether one published file could stand for it in a mapping. */
bool backing_is_mappable(const struct image *image, const struct image_entry *entry);
/* The backing id of that file, for which it may fetch the rest. 0 if there is none. */
int backing_for_mapping(struct image *image, const struct image_entry *entry);

#endif
