/* SPDX-License-Identifier: Apache-2.0 */
/*
 * libarchive lets pax records that containerd ignores change an entry: an ACL in text sets its
 * mode, and SCHILY.devminor its device. This watches what libarchive is fed, to take both from the
 * entry's own header block.
 */
#ifndef IMAGES_USTAR_H
#define IMAGES_USTAR_H

#include <stdint.h>

#include "tar.h"

#define USTAR_BLOCK 512

struct ustar_header {
	uint64_t end; /* its offset in the archive, or 0 */
	uint64_t mode, major, minor;
};

struct ustar_watch {
	char block[USTAR_BLOCK];
	/* libarchive may have read one header ahead. */
	struct ustar_header last, previous;
};

/* The @size bytes at @offset lie between entries' data, and within one block. */
void ustar_watch(struct ustar_watch *watch, const char *bytes, size_t size, uint64_t offset);
/* The headers of @entry lie from @start to @end. */
void ustar_restore(const struct ustar_watch *watch, struct archive_entry *entry, uint64_t start,
		   uint64_t end);

#endif
