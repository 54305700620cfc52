// SPDX-License-Identifier: Apache-2.0
#include "image/window.h"

#include <string.h>
#include <sys/param.h>

#include "image/internal.h"

void window_exclude(struct fusebpf_window *window, uint64_t index, uint64_t offset, uint64_t end)
{
	uint64_t start = index * FUSEBPF_WINDOW_SIZE;

	end = MIN(end, start + FUSEBPF_WINDOW_SIZE);
	for (uint64_t block = (MAX(offset, start) - start) / FUSEBPF_WINDOW_BLOCK_SIZE;
	     start + block * FUSEBPF_WINDOW_BLOCK_SIZE < end; block++)
		window->blocks[block / 64] &= ~(1ULL << block % 64);
}

/* The source with over half of the range, if there is one, by Boyer and Moore's majority vote. */
static int main_source(struct image *image, const struct image_entry *entry, uint64_t at,
		       uint64_t end)
{
	int64_t lead = 0;
	int leader = -1;

	for (uint64_t next; at < end; at = next) {
		int source;

		next = end;
		source = data_locate(image, entry, at, &next);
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
	uint64_t at = index * FUSEBPF_WINDOW_SIZE;
	uint64_t end = MIN(at + FUSEBPF_WINDOW_SIZE, entry->attr.size);
	int chosen = main_source(image, entry, at, end);
	struct cache_source source;

	*window = (struct fusebpf_window){ .size = sizeof(*window) };
	if (chosen < 0)
		return;
	source = data_source(image, entry, chosen);
	window->data = cache_data_id(&source);
	memset(window->blocks, 0xff, sizeof(window->blocks));
	window_exclude(window, index, end, UINT64_MAX);
	for (uint64_t next; at < end; at = next) {
		next = end;
		if (data_locate(image, entry, at, &next) != chosen)
			window_exclude(window, index, at, next);
	}
}
