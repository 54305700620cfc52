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
/* What one page fault may map. Resident memory is counted in this unit. */
#define FAULT_SIZE (64ULL << 10)
#define HEAD_ROOM FAULT_SIZE
#define SIGNATURE "tenantfs catalog 1\n"

static_assert(FIRST_CHUNK << CATALOG_CHUNKS == 1ULL << CATALOG_BITS, "offsets must fit");

enum {
	FILE_FD,
	MEMORY_FD
};

static uint64_t chunk_start(unsigned int chunk)
{
	return (FIRST_CHUNK << chunk) - FIRST_CHUNK;
}

static unsigned int chunk_of(uint64_t offset)
{
	return 63 - __builtin_clzll(offset / FIRST_CHUNK + 1);
}

static bool map_chunk(struct catalog *catalog, unsigned int chunk, bool on_disk)
{
	size_t size = FIRST_CHUNK << chunk;
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED,
			    catalog->fds[on_disk ? FILE_FD : MEMORY_FD],
			    (off_t)(chunk_start(chunk) + (on_disk ? 0 : HEAD_ROOM)));

	if (memory == MAP_FAILED)
		return false;
	madvise(memory, size, MADV_RANDOM);
	catalog->chunks[chunk] = memory;
	if (on_disk)
		catalog->touched[chunk] = calloc(size / FAULT_SIZE, sizeof(atomic_bool));
	*(on_disk ? &catalog->head->on_disk : &catalog->head->in_memory) |= 1U << chunk;
	return true;
}

static bool add_chunk(struct catalog *catalog, unsigned int chunk)
{
	void *memory;

	/* Reserved first, since a full disk would otherwise show up as SIGBUS. */
	if (catalog->has_file &&
	    !fallocate(catalog->fds[FILE_FD], 0, (off_t)chunk_start(chunk),
		       (off_t)(FIRST_CHUNK << chunk)) &&
	    map_chunk(catalog, chunk, true))
		return true;
	if (!ftruncate(catalog->fds[MEMORY_FD], (off_t)(HEAD_ROOM + chunk_start(chunk + 1))))
		return map_chunk(catalog, chunk, false);
	/* A limit on the size of files holds for that memory too. */
	memory = mmap(NULL, FIRST_CHUNK << chunk, PROT_READ | PROT_WRITE,
		      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (memory == MAP_FAILED)
		return false;
	catalog->head->has_gaps = true;
	catalog->chunks[chunk] = memory;
	return true;
}

static int map_head(struct catalog *catalog)
{
	void *head = mmap(NULL, HEAD_ROOM, PROT_READ | PROT_WRITE, MAP_SHARED,
			  catalog->fds[MEMORY_FD], 0);

	if (head == MAP_FAILED)
		return -ENOMEM;
	catalog->head = head;
	return catalog->fds[FILE_FD] < 0 ? -ENOMEM : 0;
}

int catalog_init(struct catalog *catalog, int dir_fd, uint64_t serial, uint64_t memory)
{
	int *fds = catalog->fds;

	*catalog = (struct catalog){ .dir_fd = dir_fd, .budget = MAX(memory / FAULT_SIZE, 1) };
	snprintf(catalog->name, sizeof(catalog->name), "catalog-%ju", (uintmax_t)serial);
	fds[MEMORY_FD] = memfd_create("tenantfs-catalog", MFD_CLOEXEC);
	fds[FILE_FD] = openat(dir_fd, catalog->name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	catalog->has_file = fds[FILE_FD] >= 0;
	if (!catalog->has_file)
		fds[FILE_FD] = fcntl(fds[MEMORY_FD], F_DUPFD_CLOEXEC, 0);
	if (!ftruncate(fds[MEMORY_FD], HEAD_ROOM) && !map_head(catalog))
		catalog_add_string(catalog, SIGNATURE);
	if (catalog->chunks[0])
		return 0;
	catalog_destroy(catalog);
	return -ENOMEM;
}

/* Its name is gone, since a daemon empties the cache's directory as it starts. */
int catalog_resume(struct catalog *catalog, const int fds[CATALOG_FDS], uint64_t memory)
{
	int err;

	*catalog = (struct catalog){ .dir_fd = -1, .budget = MAX(memory / FAULT_SIZE, 1) };
	for (size_t i = 0; i < CATALOG_FDS; i++)
		catalog->fds[i] = fcntl(fds[i], F_DUPFD_CLOEXEC, 0);
	err = map_head(catalog);
	if (!err && catalog->head->has_gaps)
		err = -ENOMEM;
	for (unsigned int chunk = 0; !err && chunk < CATALOG_CHUNKS; chunk++) {
		bool on_disk = catalog->head->on_disk & 1U << chunk;

		catalog->has_file |= on_disk;
		if ((on_disk || (catalog->head->in_memory & 1U << chunk)) &&
		    !map_chunk(catalog, chunk, on_disk))
			err = -ENOMEM;
	}
	if (err)
		catalog_destroy(catalog);
	return err;
}

void catalog_destroy(struct catalog *catalog)
{
	if (catalog->dir_fd >= 0)
		unlinkat(catalog->dir_fd, catalog->name, 0);
	for (unsigned int i = 0; i < CATALOG_CHUNKS; i++) {
		if (catalog->chunks[i])
			munmap(catalog->chunks[i], FIRST_CHUNK << i);
		free(catalog->touched[i]);
	}
	if (catalog->head)
		munmap(catalog->head, HEAD_ROOM);
	for (size_t i = 0; i < CATALOG_FDS; i++)
		cleanup_close(&catalog->fds[i]);
}

catalog_ref catalog_add(struct catalog *catalog, size_t size)
{
	uint64_t at = catalog->head->end;
	unsigned int chunk = chunk_of(at);

	size = roundup(MAX(size, 1), CATALOG_ALIGN);
	while (chunk < CATALOG_CHUNKS && at + size > chunk_start(chunk + 1))
		at = chunk_start(++chunk);
	if (chunk >= CATALOG_CHUNKS)
		return 0;
	if (!catalog->chunks[chunk] && !add_chunk(catalog, chunk))
		return 0;
	catalog->head->end = at + size;
	return at;
}

catalog_ref catalog_add_string(struct catalog *catalog, const char *text)
{
	uint64_t before = catalog->head->end;
	catalog_ref ref = catalog_add(catalog, strlen(text) + 1);

	if (catalog->head->end != before)
		memcpy(catalog_at(catalog, ref), text, strlen(text));
	return ref;
}

/* The pages stay in the kernel's cache, which may write them out, and come back at the next use. */
static void unmap_pages(struct catalog *catalog)
{
	catalog->resident = 0;
	for (unsigned int chunk = 0; chunk < CATALOG_CHUNKS; chunk++) {
		atomic_bool *touched = catalog->touched[chunk];

		for (uint64_t i = 0; touched && i < (FIRST_CHUNK << chunk) / FAULT_SIZE; i++)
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

	if (touched && !touched[offset / FAULT_SIZE] &&
	    !atomic_exchange(&touched[offset / FAULT_SIZE], true) &&
	    counted->resident++ == catalog->budget)
		unmap_pages(counted);
	return catalog->chunks[chunk] + offset;
}
