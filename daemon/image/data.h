/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The bytes of an image's files. They are in the last of a file's sources, except for the blocks
 * that a partial file above it holds. A byte whose origin has changed or gone gives -EIO.
 */
#ifndef IMAGE_DATA_H
#define IMAGE_DATA_H

#include "image/image.h"

/* Through the tenant's cache. Short only at the end of the file. */
ssize_t image_read(struct image *image, const struct image_entry *entry, void *buffer, size_t size,
		   uint64_t offset);
/* Bring a range within the file into that cache. -ENOBUFS: there is no room. */
int image_load(struct image *image, const struct image_entry *entry, uint64_t size,
	       uint64_t offset);

#define IMAGE_RECENT 16384

/* A file that the daemon has lately opened or read, or NULL. @index is below IMAGE_RECENT. */
const struct image_entry *image_recent(const struct image *image, uint32_t index);

/* A file that is being copied, past the cache if it is large. Its sources open on first use. */
struct image_file {
	struct image *image;
	const struct image_entry *entry;
	struct store_file **sources;
};

#define autoclose_image cleanup(image_file_close)

void image_file_close(struct image_file *file);
/* All of the range, which is within the file. */
int image_file_read(struct image_file *file, void *buffer, size_t size, uint64_t offset);
/* As store_extent(), but the result may be short of where the data or the hole ends. */
int64_t image_file_extent(struct image_file *file, uint64_t offset, uint64_t end, bool *is_data);
/* Whether its zeros may be holes that image_file_extent() does not report. */
bool image_file_hides_holes(const struct image_file *file);

/* Unless it @samples, it reads no data, and the stamp fits no copy of the file. */
int image_stamp(struct image *image, const struct image_entry *entry, bool samples,
		struct stamp *stamp);
/* -ESTALE if the file no longer has the bytes that it had when it got @stamp. */
int image_check_stamp(struct image *image, const struct image_entry *entry,
		      const struct stamp *stamp);

#endif
