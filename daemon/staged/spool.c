// SPDX-License-Identifier: Apache-2.0
#include "staged/spool.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "base/cleanup.h"

#define CHUNK_BYTES (CELL_MAX_SIZE - sizeof(uint64_t))

struct spool_chunk {
	uint64_t index;
	char bytes[CHUNK_BYTES];
};

static int make_slot(struct spool *spool)
{
	size_t capacity = MAX(2 * spool->count, 16);
	struct spool_chunk **larger;

	if (spool->count < spool->capacity)
		return 0;
	larger = reallocarray(spool->chunks, capacity, sizeof(struct spool_chunk *));
	if (!larger)
		return -ENOMEM;
	spool->chunks = larger;
	spool->capacity = capacity;
	return 0;
}

static int compare_chunks(const void *first, const void *second)
{
	const struct spool_chunk *const *a = first, *const *b = second;

	return (*a)->index < (*b)->index ? -1 : 1;
}

/* Chunks come at the end and go from the start, so a predecessor's have no gap. */
int spool_open(struct spool *spool, struct ledger_section *section, enum cell_kind kind)
{
	*spool = (struct spool){ section, kind, PTHREAD_MUTEX_INITIALIZER, .count = 0 };
	while (section && section_has(section, kind)) {
		if (make_slot(spool))
			return -ENOMEM;
		spool->chunks[spool->count++] = section_inherit(section, kind);
	}
	if (spool->count) {
		qsort(spool->chunks, spool->count, sizeof(struct spool_chunk *), compare_chunks);
		spool->first = spool->chunks[0]->index;
	}
	return 0;
}

void spool_close(struct spool *spool)
{
	spool_drop(spool, UINT64_MAX);
	free(take(&spool->chunks));
}

int spool_reserve(struct spool *spool, uint64_t position, size_t size)
{
	guard(&spool->lock);
	if (!spool->count)
		spool->first = position / CHUNK_BYTES;
	while ((spool->first + spool->count) * CHUNK_BYTES < position + size) {
		struct spool_chunk *chunk =
			make_slot(spool) ? NULL : cell_new(spool->section, sizeof(*chunk));

		if (!chunk)
			return -ENOMEM;
		chunk->index = spool->first + spool->count;
		cell_show(chunk, spool->kind);
		spool->chunks[spool->count++] = chunk;
	}
	return 0;
}

/* The byte at @position. @size is cut to what follows it in its chunk. */
static char *locate(struct spool *spool, uint64_t position, size_t *size)
{
	*size = MIN(*size, CHUNK_BYTES - position % CHUNK_BYTES);
	guard(&spool->lock);
	return spool->chunks[position / CHUNK_BYTES - spool->first]->bytes + position % CHUNK_BYTES;
}

void spool_write(struct spool *spool, uint64_t position, const void *bytes, size_t size)
{
	for (size_t done = 0; done < size;) {
		size_t piece = size - done;
		char *to = locate(spool, position + done, &piece);

		memcpy(to, (const char *)bytes + done, piece);
		done += piece;
	}
}

void spool_read(struct spool *spool, uint64_t position, void *bytes, size_t size)
{
	for (size_t done = 0; done < size;) {
		size_t piece = size - done;
		const char *from = locate(spool, position + done, &piece);

		memcpy((char *)bytes + done, from, piece);
		done += piece;
	}
}

void spool_drop(struct spool *spool, uint64_t position)
{
	size_t dropped = 0;

	guard(&spool->lock);
	while (dropped < spool->count && spool->first + dropped < position / CHUNK_BYTES)
		cell_free(spool->section, spool->chunks[dropped++]);
	if (!dropped)
		return;
	spool->count -= dropped;
	spool->first += dropped;
	memmove(spool->chunks, spool->chunks + dropped,
		spool->count * sizeof(struct spool_chunk *));
}

void spool_cut(struct spool *spool, uint64_t position)
{
	guard(&spool->lock);
	while (spool->count && (spool->first + spool->count - 1) * CHUNK_BYTES >= position)
		cell_free(spool->section, spool->chunks[--spool->count]);
}
