// SPDX-License-Identifier: Apache-2.0
#include "image/catalog.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "base/cleanup.h"

#define FIRST_CHUNK (256ULL << 10)
/* What one fault may map. */
#define STRETCH (64ULL << 10)
#define SIGNATURE "tenantfs catalog 1\n"

_Static_assert(FIRST_CHUNK << CATALOG_CHUNKS == 1ULL << CATALOG_BITS, "offsets must fit");

static uint64_t chunk_start(unsigned int chunk)
{
	return (FIRST_CHUNK << chunk) - FIRST_CHUNK;
}

static unsigned int chunk_of(uint64_t offset)
{
	return 63 - __builtin_clzll(offset / FIRST_CHUNK + 1);
}

static char *map_chunk(struct catalog *catalog, unsigned int chunk)
{
	autoclose int fd =
		openat(catalog->dir_fd, catalog->name, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	off_t start = (off_t)chunk_start(chunk), size = (off_t)(FIRST_CHUNK << chunk);
	void *memory = MAP_FAILED;
	bool in_file;

	/* Reserved first, since a full disk would otherwise show up as SIGBUS. */
	if (fd >= 0 && !fallocate(fd, 0, start, size))
		memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, start);
	in_file = memory != MAP_FAILED;
	if (!in_file)
		memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
			      0);
	if (memory == MAP_FAILED)
		return NULL;
	madvise(memory, size, MADV_RANDOM);
	catalog->chunks[chunk] = memory;
	if (in_file)
		catalog->touched[chunk] = calloc(size / STRETCH, sizeof(atomic_bool));
	return memory;
}

int catalog_init(struct catalog *catalog, int dir_fd, uint64_t serial, uint64_t memory)
{
	*catalog = (struct catalog){ .dir_fd = dir_fd, .budget = MAX(memory / STRETCH, 1) };
	snprintf(catalog->name, sizeof(catalog->name), "catalog-%ju", (uintmax_t)serial);
	catalog_add_string(catalog, SIGNATURE);
	return catalog->chunks[0] ? 0 : -ENOMEM;
}

void catalog_destroy(struct catalog *catalog)
{
	unlinkat(catalog->dir_fd, catalog->name, 0);
	for (unsigned int i = 0; i < CATALOG_CHUNKS; i++) {
		if (catalog->chunks[i])
			munmap(catalog->chunks[i], FIRST_CHUNK << i);
		free(catalog->touched[i]);
	}
}

catalog_ref catalog_add(struct catalog *catalog, size_t size)
{
	uint64_t at = catalog->end;
	unsigned int chunk = chunk_of(at);

	size = roundup(MAX(size, 1), CATALOG_ALIGN);
	while (chunk < CATALOG_CHUNKS && at + size > chunk_start(chunk + 1))
		at = chunk_start(++chunk);
	if (chunk >= CATALOG_CHUNKS)
		return 0;
	if (!catalog->chunks[chunk] && !map_chunk(catalog, chunk))
		return 0;
	catalog->end = at + size;
	return at;
}

catalog_ref catalog_add_string(struct catalog *catalog, const char *text)
{
	uint64_t before = catalog->end;
	catalog_ref ref = catalog_add(catalog, strlen(text) + 1);

	if (catalog->end != before)
		memcpy(catalog_at(catalog, ref), text, strlen(text));
	return ref;
}

/* The pages stay in the kernel's cache, which may write them out, and come back at the next use. */
static void unmap_pages(struct catalog *catalog)
{
	catalog->resident = 0;
	for (unsigned int chunk = 0; chunk < CATALOG_CHUNKS; chunk++) {
		atomic_bool *touched = catalog->touched[chunk];

		for (uint64_t i = 0; touched && i < (FIRST_CHUNK << chunk) / STRETCH; i++)
			atomic_store_explicit(&touched[i], false, memory_order_relaxed);
		if (touched)
			madvise(catalog->chunks[chunk], FIRST_CHUNK << chunk, MADV_DONTNEED);
	}
}

void *catalog_at(const struct catalog *catalog, catalog_ref ref)
{
	unsigned int chunk = chunk_of(ref);
	uint64_t offset = ref - chunk_start(chunk);
	atomic_bool *touched = catalog->touched[chunk];
	struct catalog *counted = (struct catalog *)catalog;

	if (touched && !touched[offset / STRETCH] &&
	    !atomic_exchange(&touched[offset / STRETCH], true) &&
	    counted->resident++ == catalog->budget)
		unmap_pages(counted);
	return catalog->chunks[chunk] + offset;
}
