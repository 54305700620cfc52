/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Telling the fast path what is true of an image. These are called whenever the daemon had to
 * answer what BPF might have, so whatever was evicted comes back. Failure only costs round trips.
 */
#ifndef IMAGE_PUBLISH_H
#define IMAGE_PUBLISH_H

#include "fusebpf.h"
#include "image/image.h"

/* @dir has been read. @child is what it has for @name, or NULL. */
void publish_lookup(struct image *image, const struct image_entry *dir, const char *name,
		    const struct image_entry *child);
void publish_entry(struct image *image, const struct image_entry *entry);
/* Those of its children from @first up to @end. */
void publish_listing(struct image *image, const struct image_entry *dir, uint32_t first,
		     uint32_t end);
void publish_target(struct image *image, const struct image_entry *entry, const char *target);
void publish_xattr(struct image *image, const struct image_entry *entry, const char *name,
		   const void *value, size_t size);
/* Whether reads of this file should bypass the page cache of a mount with the fast path. */
bool publish_is_direct(const struct image *image, const struct image_entry *entry);

#endif
