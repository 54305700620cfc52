/* SPDX-License-Identifier: Apache-2.0 */
/* Describing to the fast path where the blocks of an image's file are. */
#ifndef IMAGE_WINDOW_H
#define IMAGE_WINDOW_H

#include "fusebpf.h"
#include "image/image.h"

/*
 * Describe the window @index of a file that has been read, for the caller to publish. It gets the
 * blocks of two of the file's sources, first of the one that has most of them. The file's last
 * block is listed even if it is not full.
 */
void window_describe(struct image *image, const struct image_entry *entry, uint64_t index,
		     struct fusebpf_window *window);
/* Add to a source of the window @index every block that lies wholly in the range. */
void window_include(struct fusebpf_window_source *source, uint64_t index, uint64_t offset,
		    uint64_t end);
/* Take out of it every block that has a byte of the range. */
void window_exclude(struct fusebpf_window_source *source, uint64_t index, uint64_t offset,
		    uint64_t end);

#endif
