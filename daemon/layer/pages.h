/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A stream of bytes that is stored in large pages, each of which ends in its checksum. Any part of
 * it can be read and trusted without the rest. All readers share one small cache of pages.
 */
#ifndef LAYER_PAGES_H
#define LAYER_PAGES_H

#include "store/store.h"

#define PAGES_SIZE (256UL << 10)
#define PAGES_PAYLOAD (PAGES_SIZE - sizeof(uint64_t))

struct pages {
	struct store_file *file;
	uint64_t seed;
	uint64_t length; /* of the stream */
	char *last; /* of a writer: the page that is being filled */

	/* Under the cache's lock. The thread loads the pages from @ahead up to @ahead_end. */
	pthread_t thread;
	bool has_thread, is_reading_ahead;
	uint64_t ahead, ahead_end;
};

/* Replace the file @name with an empty stream. */
int pages_create(struct pages *pages, struct store_obj *dir, const char *name, uint64_t seed);
int pages_append(struct pages *pages, const void *bytes, size_t size);
/* Write what is left, and sync. */
int pages_finish(struct pages *pages);

/* In these two -EBADMSG means damage, another seed, or a range that the stream does not have. */
int pages_open(struct pages *pages, struct store_obj *dir, const char *name, uint64_t seed);
int pages_read(struct pages *pages, void *buffer, size_t size, uint64_t offset);
/* Parts of this range are being read. Once several have been, load the rest in the background. */
void pages_expect(struct pages *pages, uint64_t size, uint64_t offset);

/* Also after a failure, and on zeroed memory. */
void pages_close(struct pages *pages);

#endif
