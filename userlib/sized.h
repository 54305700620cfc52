/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Structures that start with their size, so that they can grow.
 *
 * None has grown yet. A new field must start at or past the old sizeof, since callers leave
 * padding undefined, and 0 must mean what its absence did. The old size must then still be taken.
 */
#ifndef FUSEBPF_SIZED_H
#define FUSEBPF_SIZED_H

#include <stddef.h>

#include "fusebpf.h"

/* Anything larger is a size that the caller forgot to set. */
#define SIZED_MAX 4096

static inline bool size_is_valid(size_t size, size_t known)
{
	return size >= known && size <= SIZED_MAX;
}

/* A caller with a later header may pass more, as long as it asks for nothing by it. */
static inline bool rest_is_zero(const void *structure, size_t size, size_t known)
{
	const char *bytes = structure;

	for (size_t i = known; i < size; i++)
		if (bytes[i])
			return false;
	return true;
}

/* Of an array whose stride is the size that its caller knows. */
static inline const struct fusebpf_dirent *dirent_at(const struct fusebpf_dirent *dirents,
						     size_t index)
{
	return (const void *)((const char *)dirents + index * dirents->size);
}

#define is_understood(structure)                                   \
	(size_is_valid((structure)->size, sizeof(*(structure))) && \
	 rest_is_zero(structure, (structure)->size, sizeof(*(structure))))

#endif
