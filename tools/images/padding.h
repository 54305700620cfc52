/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Import takes an archive that expands too much for a bomb, and cannot tell who made it. So an
 * export that has compressed that well is made longer, by frames that decompress to nothing.
 */
#ifndef IMAGES_PADDING_H
#define IMAGES_PADDING_H

#include <stdint.h>

#include "pack.h"

/* Append at least @size bytes to a compressed archive that is otherwise whole. */
int padding_write(int fd, enum compression compression, uint64_t size);

#endif
