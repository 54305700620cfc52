/* SPDX-License-Identifier: Apache-2.0 */
/* Describing to the fast path where the blocks of an image's file are. */
#ifndef IMAGE_WINDOW_H
#define IMAGE_WINDOW_H

#include "fusebpf.h"
#include "image/image.h"

/*
 * Describe the window @index of a file that has been read, for the caller to publish. It gets the
 * blocks of one source: the one that has most of them.
 */
void window_describe(struct image *image, const struct image_entry *entry, uint64_t index,
		     struct fusebpf_window *window);
/* Take every block that has a byte of the range out of the window @index. */
void window_exclude(struct fusebpf_window *window, uint64_t index, uint64_t offset, uint64_t end);

#endif
