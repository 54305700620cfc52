// SPDX-License-Identifier: Apache-2.0
/* The files of local layers that were read last, kept open for the next read. */
#include "cache/internal.h"

static struct spare *spare_of(const struct cache_source *source)
{
	return &source->space->cache->spares[source->object % SPARES];
}

static struct store_file *take_spare(const struct cache_source *source)
{
	struct spare *spare = spare_of(source);

	guard(&source->space->cache->lock);
	if (spare->space != source->space || spare->object != source->object)
		return NULL;
	return take(&spare->file);
}

int spares_open(const struct cache_source *source, struct store_file **out)
{
	*out = take_spare(source);
	return *out ? 0 : cache_open_source(source, out);
}

void spares_keep(const struct cache_source *source, struct store_file **file)
{
	autoclose_file struct store_file *old = NULL;
	struct spare *spare = spare_of(source);

	if (store_fd(*file) < 0 || source->may_be_stale)
		return;
	guard(&source->space->cache->lock);
	old = spare->file;
	*spare = (struct spare){ source->space, source->object, take(file) };
}

void spares_close(struct cache_space *space)
{
	for (struct spare *spare = space->cache->spares; spare < space->cache->spares + SPARES;
	     spare++) {
		autoclose_file struct store_file *file = NULL;

		guard(&space->cache->lock);
		if (spare->space == space)
			file = take(&spare->file);
	}
}
