// SPDX-License-Identifier: Apache-2.0
#include "padding.h"

#include <errno.h>
#include <unistd.h>

#define FRAME_SIZE 4096
#define LE16(number) (number) % 256, (number) / 256

#define ZSTD_HEADER_SIZE 8
#define GZIP_HEADER_SIZE 12
#define GZIP_FIELD_HEADER_SIZE 4
/* A last block with no data, and a checksum and a length of 0. */
#define GZIP_END_SIZE 10
#define GZIP_EXTRA_SIZE (FRAME_SIZE - GZIP_HEADER_SIZE - GZIP_END_SIZE)

/* clang-format off */
/* A skippable frame (RFC 8878, 3.1.2). */
static const unsigned char zstd_frame[FRAME_SIZE] = {
	0x50, 0x2a, 0x4d, 0x18, /* magic */
	LE16(FRAME_SIZE - ZSTD_HEADER_SIZE),
};

/* An empty member with a long extra field (RFC 1952, 2.3). */
static const unsigned char gzip_frame[FRAME_SIZE] = {
	0x1f, 0x8b, 8, 4, /* magic, deflate, FEXTRA */
	0, 0, 0, 0, 0, 0xff, /* no time, no flags, any system */
	LE16(GZIP_EXTRA_SIZE), /* of all fields */
	'P', 'D', LE16(GZIP_EXTRA_SIZE - GZIP_FIELD_HEADER_SIZE), /* the only one */
	[FRAME_SIZE - GZIP_END_SIZE] = 3,
};
/* clang-format on */

int padding_write(int fd, enum compression compression, uint64_t size)
{
	const unsigned char *frame = compression == COMPRESS_GZIP ? gzip_frame : zstd_frame;

	for (uint64_t written = 0; written < size || written % FRAME_SIZE;) {
		size_t at = written % FRAME_SIZE;
		ssize_t done = write(fd, frame + at, FRAME_SIZE - at);

		if (done < 0)
			return -errno;
		written += done;
	}
	return 0;
}
