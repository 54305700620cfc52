/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Append-only memory backed by a file, so that the kernel can page out what is known of a large
 * image. Records refer to each other by offset, never move, and start zeroed.
 */
#ifndef IMAGE_CATALOG_H
#define IMAGE_CATALOG_H

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#define CATALOG_ALIGN 8
#define CATALOG_CHUNKS 21
/* Offsets are below 2 to this power. */
#define CATALOG_BITS 39

/* 0 refers to nothing. */
typedef uint64_t catalog_ref;

/* Its file, and memory for the head and for what the disk has refused. */
#define CATALOG_FDS 2

struct catalog_head {
	_Atomic uint64_t end;
	uint32_t on_disk, in_memory; /* a bit for each chunk */
	bool has_gaps; /* a chunk is in neither, so no successor can have it */
	_Atomic catalog_ref root, last_linked; /* the image's */
};

struct catalog {
	int dir_fd;
	char name[32];
	int fds[CATALOG_FDS];
	bool has_file; /* or else both are the memory */
	struct catalog_head *head;
	char *chunks[CATALOG_CHUNKS]; /* each twice the size of the one before */
	/* For a chunk that is in the file, a flag for each FAULT_SIZE that may be resident. */
	atomic_bool *_Atomic touched[CATALOG_CHUNKS];
	atomic_ulong resident; /* how many of those are set */
	uint64_t budget; /* how many may be */
};

/*
 * About @memory bytes of the file stay mapped at most. With @dir_fd -1, or when the disk fails, it
 * is shared memory.
 */
int catalog_init(struct catalog *catalog, int dir_fd, uint64_t serial, uint64_t memory);
/* The same for a predecessor's catalog. It copies the descriptors. */
int catalog_resume(struct catalog *catalog, const int fds[CATALOG_FDS], uint64_t memory);
void catalog_destroy(struct catalog *catalog);

/* The caller serialises these two. They return 0 for want of memory. */
catalog_ref catalog_add(struct catalog *catalog, size_t size);
catalog_ref catalog_add_string(struct catalog *catalog, const char *text);
void *catalog_at(const struct catalog *catalog, catalog_ref ref);

#endif
