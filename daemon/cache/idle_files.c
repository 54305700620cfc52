// SPDX-License-Identifier: Apache-2.0
/* The files of local layers that were read last, kept open for the next read. */
#include "cache/internal.h"

static struct idle_file *slot_of(const struct cache_source *source)
{
	return &source->space->cache->idle_files[source->object % IDLE_FILES];
}

static struct store_file *take_idle(const struct cache_source *source)
{
	struct idle_file *slot = slot_of(source);

	guard(&source->space->cache->lock);
	if (slot->space != source->space || slot->object != source->object)
		return NULL;
	return take(&slot->file);
}

int idle_files_open(const struct cache_source *source, struct store_file **out)
{
	*out = take_idle(source);
	return *out ? 0 : cache_open_source(source, out);
}

void idle_files_keep(const struct cache_source *source, struct store_file **file)
{
	autoclose_file struct store_file *old = NULL;
	struct idle_file *slot = slot_of(source);

	if (store_fd(*file) < 0 || source->may_be_stale)
		return;
	guard(&source->space->cache->lock);
	old = slot->file;
	*slot = (struct idle_file){ source->space, source->object, take(file) };
}

void idle_files_close(struct cache_space *space)
{
	for (struct idle_file *slot = space->cache->idle_files;
	     slot < space->cache->idle_files + IDLE_FILES; slot++) {
		autoclose_file struct store_file *file = NULL;

		guard(&space->cache->lock);
		if (slot->space == space)
			file = take(&slot->file);
	}
}
