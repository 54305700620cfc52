// SPDX-License-Identifier: Apache-2.0
#include "image/backing.h"

#include <elf.h>
#include <string.h>

#include "image/internal.h"

enum {
	FILE_FORMAT_UNKNOWN,
	FILE_FORMAT_ELF,
	FILE_FORMAT_OTHER
};

/* One stored file must have all of its bytes, and no more. */
static bool is_shareable(const struct image *image, const struct image_entry *entry)
{
	struct cache_source source;

	if (!S_ISREG(entry->attr.mode) || !entry->attr.size || entry->partial || entry->data_lost ||
	    entry->damaged)
		return false;
	source = data_last_source(image, entry);
	return source.size == entry->attr.size && cache_backs(&source);
}

bool backing_is_known(const struct image *image, const struct image_entry *entry)
{
	return entry->format != FILE_FORMAT_UNKNOWN || !is_shareable(image, entry);
}

uint32_t backing_classes(const struct image *image, const struct image_entry *entry)
{
	if (!is_shareable(image, entry))
		return 0;
	return BACKING_ANY | (entry->format == FILE_FORMAT_OTHER ? 0 : BACKING_ELF);
}

void backing_classify(struct image *image, const struct image_entry *entry)
{
	struct cache_source source;
	char magic[SELFMAG];

	if (!is_shareable(image, entry))
		return;
	source = data_last_source(image, entry);
	if (entry->format != FILE_FORMAT_UNKNOWN)
		cache_touch(&source);
	else if (!cache_peek(&source, magic, sizeof(magic)))
		((struct image_entry *)entry)->format =
			memcmp(magic, ELFMAG, SELFMAG) ? FILE_FORMAT_OTHER : FILE_FORMAT_ELF;
}

int backing_pin(struct image *image, const struct image_entry *entry, struct cache_pin **pin)
{
	struct cache_source source = data_last_source(image, entry);
	uint64_t most = entry->format == FILE_FORMAT_ELF ? BACKING_FETCH_MAX : FUSEBPF_BLOCK_SIZE;
	int fd = cache_pin(&source, pin);

	if (fd == -ENODATA && source.size <= most && cache_fits(&source))
		fd = cache_load(&source, 0, source.size) ?: cache_pin(&source, pin);
	return fd;
}

struct fusebpf_data_id backing_data_id(const struct image *image, const struct image_entry *entry)
{
	struct cache_source source = data_last_source(image, entry);

	return cache_data_id(&source);
}

bool backing_is_mappable(const struct image *image, const struct image_entry *entry)
{
	return entry->attr.size > FUSEBPF_INLINE_MAX && is_shareable(image, entry);
}

int backing_for_mapping(struct image *image, const struct image_entry *entry)
{
	struct cache_source source = data_last_source(image, entry);

	if (!backing_is_mappable(image, entry))
		return 0;
	data_note_use(image, entry);
	cache_publish_whole(&source, BACKING_FETCH_MAX);
	return fusebpf_get_backing(image->stack->fb, cache_data_id(&source));
}
