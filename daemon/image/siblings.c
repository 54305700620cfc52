// SPDX-License-Identifier: Apache-2.0
#include "image/siblings.h"

#include <sys/param.h>

#include "image/internal.h"

/* A program that wants one or two files of a directory pays for no others. */
#define FREE_MISSES 2
/* Each further miss publishes this many times as many files as the one before, up to a limit. */
#define GROWTH_BITS 2
#define FIRST_BATCH 4
#define BATCH_MAX 256

static void publish_file(struct image *image, const struct image_entry *entry)
{
	struct cache_source source;

	if (!S_ISREG(entry->attr.mode) || !entry->attr.size || entry->partial || entry->data_lost ||
	    entry->damaged)
		return;
	source = data_last_source(image, entry);
	cache_publish_local(&source);
}

/* Each directory is gone through once, so this stays cheap if the maps cannot keep its files. */
void siblings_publish(struct image *image, const struct image_entry *file)
{
	struct image_entry *dir = (struct image_entry *)image_parent(image, file);
	uint32_t misses, batch, first;

	if (!dir->is_read || dir->published_children >= dir->child_count)
		return;
	misses = dir->misses++;
	if (misses < FREE_MISSES)
		return;
	batch = MIN(FIRST_BATCH << MIN((misses - FREE_MISSES) * GROWTH_BITS, 16), BATCH_MAX);
	first = atomic_fetch_add(&dir->published_children, batch);
	for (uint32_t i = first; i < MIN(first + batch, dir->child_count); i++)
		publish_file(image, image_entry(image, image_children(image, dir)[i].id));
}
