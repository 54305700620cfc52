/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Read-ahead across the files of a directory. The fast path can read a local file once the daemon
 * has opened it, and that costs far less than the round trip of a reader who finds it missing.
 */
#ifndef IMAGE_SIBLINGS_H
#define IMAGE_SIBLINGS_H

#include "image/image.h"

/* The daemon has had to serve the start of @file, in an image that has the fast path. */
void siblings_publish(struct image *image, const struct image_entry *file);

#endif
