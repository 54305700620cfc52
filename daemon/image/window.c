// SPDX-License-Identifier: Apache-2.0
#include "image/window.h"

#include <string.h>
#include <sys/param.h>

#include "image/internal.h"

#define BLOCK FUSEBPF_WINDOW_BLOCK_SIZE
#define WORD_BITS 64
#define NO_SOURCE (-1)

/* The range is of blocks, which count from the start of the file. */
static void set_blocks(struct fusebpf_window_source *source, uint64_t index, uint64_t first,
		       uint64_t end, bool listed)
{
	const uint64_t count = FUSEBPF_WINDOW_SIZE / BLOCK;

	end = MIN(end, (index + 1) * count);
	for (uint64_t at = MAX(first, index * count), next; at < end; at = next) {
		uint64_t *word = &source->blocks[at % count / WORD_BITS], mask;

		next = MIN(end, roundup(at + 1, WORD_BITS));
		mask = UINT64_MAX >> (WORD_BITS - (next - at)) << at % WORD_BITS;
		*word = listed ? *word | mask : *word & ~mask;
	}
}

void window_include(struct fusebpf_window_source *source, uint64_t index, uint64_t offset,
		    uint64_t end)
{
	set_blocks(source, index, howmany(offset, BLOCK), end / BLOCK, true);
}

void window_exclude(struct fusebpf_window_source *source, uint64_t index, uint64_t offset,
		    uint64_t end)
{
	set_blocks(source, index, offset / BLOCK, howmany(end, BLOCK), false);
}

/*
 * The source with over half of what @ignored lacks of the range, if there is one, by Boyer and
 * Moore's majority vote.
 */
static int main_source(struct image *image, const struct image_entry *entry, uint64_t at,
		       uint64_t end, int ignored)
{
	int leader = NO_SOURCE;
	int64_t lead = 0;

	for (uint64_t next; at < end; at = next) {
		int source;

		next = end;
		source = data_locate(image, entry, at, &next);
		if (source == ignored)
			continue;
		lead += (source == leader ? 1 : -1) * (int64_t)(next - at);
		if (lead < 0) {
			leader = source;
			lead = -lead;
		}
	}
	return leader;
}

void window_describe(struct image *image, const struct image_entry *entry, uint64_t index,
		     struct fusebpf_window *window)
{
	uint64_t start = index * FUSEBPF_WINDOW_SIZE;
	uint64_t end = MIN(start + FUSEBPF_WINDOW_SIZE, entry->attr.size);
	int chosen = NO_SOURCE;

	*window = (struct fusebpf_window){ .size = sizeof(*window) };
	for (size_t i = 0; i < sizeof(window->sources) / sizeof(*window->sources); i++) {
		struct cache_source source;

		chosen = main_source(image, entry, start, end, chosen);
		if (chosen < 0)
			return;
		source = data_source(image, entry, chosen);
		window->sources[i].data = cache_data_id(&source);
		for (uint64_t at = start, next; at < end; at = next) {
			next = end;
			if (data_locate(image, entry, at, &next) == chosen)
				window_include(&window->sources[i], index, at,
					       next == end ? roundup(end, BLOCK) : next);
		}
	}
}
