// SPDX-License-Identifier: Apache-2.0
#include "image/data.h"

#include <errno.h>
#include <sys/param.h>
#include <xxhash.h>

#include "base/log.h"
#include "image/internal.h"
#include "image/siblings.h"
#include "layer/blocks.h"

#define SAMPLES 4
#define SAMPLE_SIZE 256

/* The maps of a file that has partial sources. It does not change once it is loaded. */
struct chain {
	struct table_link link; /* image.lock */
	pthread_mutex_t lock;
	atomic_bool loaded; /* lock */
	uint32_t count;
	struct chain_link {
		struct blocks *blocks;
		bool damaged;
		bool origin_lost;
	} links[]; /* one for each source */
};

/* A file as it looks from its source @top down. */
struct view {
	struct image_file *file;
	const struct chain *chain; /* NULL if no source is partial */
	uint32_t top;
};

static const struct image_source *source_at(const struct image_file *file, uint32_t index)
{
	return &image_sources(file->image, file->entry)[index];
}

/*
 * Returns the source that has the byte at @offset, and lowers @end to where that stops. -ESTALE:
 * none has it, which unlike an error of a store is permanent.
 */
static int locate(struct view view, uint64_t offset, uint64_t *end)
{
	for (uint32_t i = view.top; i < view.file->entry->source_count; i++) {
		const struct chain_link *link = view.chain ? &view.chain->links[i] : NULL;
		bool own = !source_at(view.file, i)->borrows;

		if (link && link->blocks)
			*end = blocks_run(link->blocks, offset, *end, &own);
		if (own)
			return (int)i;
		if (link && (link->damaged || link->origin_lost))
			break;
	}
	return -ESTALE;
}

static int for_readers(int result)
{
	return result == -ESTALE ? -EIO : result;
}

/* Returns the same, with that source open. */
static int locate_open(struct view view, uint64_t offset, uint64_t *end)
{
	struct image_file *file = view.file;
	int index = locate(view, offset, end);
	struct cache_source source;

	if (!file->sources)
		file->sources = calloc(file->entry->source_count, sizeof(struct store_file *));
	if (!file->sources)
		return -ENOMEM;
	if (index < 0 || file->sources[index])
		return index;
	source = data_source(file->image, file->entry, index);
	return cache_open_source(&source, &file->sources[index]) ?: index;
}

void image_file_close(struct image_file *file)
{
	for (uint32_t i = 0; file->sources && i < file->entry->source_count; i++)
		store_close_scoped(&file->sources[i]);
	free(take(&file->sources));
}

static int view_read(struct view view, char *buffer, size_t size, uint64_t offset)
{
	for (uint64_t at = offset, end; at < offset + size; at = end) {
		ssize_t done;

		end = offset + size;
		done = locate_open(view, at, &end);
		if (done >= 0)
			done = store_read(view.file->sources[done], buffer + (at - offset),
					  end - at, at);
		if (done != (ssize_t)(end - at))
			return done < 0 ? (int)done : -EIO;
	}
	return 0;
}

/* The two parts of a stamp that take no reading. */
static int stamp_inodes(struct view view, struct stamp *stamp)
{
	stamp->identity = stamp->change = 0;
	for (uint32_t i = view.top; i < view.file->entry->source_count; i++) {
		autoput struct store_obj *obj = NULL;
		struct attr attr;
		int err = image_open_source(view.file->image, source_at(view.file, i), &obj) ?:
				  store_stat(obj, &attr);

		if (err)
			return err;
		const uint64_t identity[] = {
			htole64(attr.ino),  htole64(attr.btime.tv_sec), htole64(attr.btime.tv_nsec),
			htole64(attr.mode), htole64(attr.uid),		htole64(attr.gid),
			htole64(attr.nlink)
		};
		const uint64_t change[] = { htole64(attr.ctime.tv_sec),
					    htole64(attr.ctime.tv_nsec) };

		stamp->identity = XXH3_64bits_withSeed(identity, sizeof(identity), stamp->identity);
		stamp->change = XXH3_64bits_withSeed(change, sizeof(change), stamp->change);
	}
	return 0;
}

static int stamp_sample(struct view view, struct stamp *stamp)
{
	uint64_t size = source_at(view.file, view.top)->size, piece = MIN(size, SAMPLE_SIZE);
	char bytes[SAMPLES * SAMPLE_SIZE];

	for (uint64_t i = 0; i < SAMPLES; i++) {
		uint64_t offset =
			i == SAMPLES - 1 ? size - piece : (size - piece) / (SAMPLES - 1) * i;
		int err = view_read(view, bytes + i * piece, piece, offset);

		if (err)
			return err;
	}
	stamp->sample = XXH3_64bits(bytes, SAMPLES * piece);
	return 0;
}

/* The ctime tells of every write, but only while it is the same inode. A copy has to be sampled. */
static int view_check_stamp(struct view view, const struct stamp *stamp)
{
	struct stamp now;
	int err = stamp_inodes(view, &now);

	if (err)
		return err;
	if (now.identity == stamp->identity)
		return now.change == stamp->change ? 0 : -ESTALE;
	err = stamp_sample(view, &now);
	if (err)
		return err;
	return now.sample == stamp->sample ? 0 : -ESTALE;
}

/* The links below @index are loaded. */
static int load_link(struct image_file *file, struct chain *chain, uint32_t index)
{
	const struct image_source *source = source_at(file, index);
	struct chain_link *link = &chain->links[index];
	autoput struct store_obj *obj = NULL;
	int err = 0;

	if (!link->blocks)
		err = image_open_source(file->image, source, &obj) ?:
			      blocks_load(&file->image->stack->lowers[source->layer]->layer, obj,
					  source->size, &link->blocks);
	if (!err && link->blocks->needs_stamp && index + 1 < chain->count)
		err = view_check_stamp((struct view){ file, chain, index + 1 },
				       &link->blocks->head.stamp);
	link->damaged = err == -EBADMSG;
	link->origin_lost = link->blocks && err == -ESTALE;
	if (!link->damaged && !link->origin_lost)
		return err;
	log_error("lower layer %u, /%s: %s", source->layer + 1,
		  image_string(file->image, source->path),
		  link->damaged ? "damaged block map" : "its origin has changed or gone");
	return 0;
}

static struct chain *find_chain(struct image *image, const struct image_entry *entry)
{
	struct chain *chain;

	guard(&image->lock);
	chain = table_find_entry(&image->chains, entry->id, struct chain, link);
	if (chain)
		return chain;
	chain = calloc(1, sizeof(*chain) + entry->source_count * sizeof(*chain->links));
	if (!chain)
		return NULL;
	pthread_mutex_init(&chain->lock, NULL);
	chain->count = entry->source_count;
	table_add(&image->chains, &chain->link, entry->id);
	return chain;
}

static int view_open(struct image_file *file, struct view *view)
{
	struct chain *chain = file->entry->partial ? find_chain(file->image, file->entry) : NULL;
	int err = 0;

	*view = (struct view){ file, chain, 0 };
	if (!chain)
		return file->entry->partial ? -ENOMEM : 0;
	if (chain->loaded)
		return 0;
	guard(&chain->lock);
	for (uint32_t i = chain->count; !err && !chain->loaded && i--;)
		err = source_at(file, i)->partial ? load_link(file, chain, i) : 0;
	chain->loaded = !err;
	return err;
}

static void free_chain(struct table_link *link, void *context)
{
	struct chain *chain = container_of(link, struct chain, link);

	(void)context;
	for (uint32_t i = 0; i < chain->count; i++)
		blocks_free(chain->links[i].blocks);
	pthread_mutex_destroy(&chain->lock);
	free(chain);
}

void data_unload(struct image *image)
{
	table_clear(&image->chains, free_chain, NULL);
}

int data_locate(struct image *image, const struct image_entry *entry, uint64_t offset,
		uint64_t *end)
{
	autoclose_image struct image_file file = { image, entry, NULL };
	struct view view;

	return for_readers(view_open(&file, &view) ?: locate(view, offset, end));
}

struct cache_source data_source(const struct image *image, const struct image_entry *entry,
				uint32_t index)
{
	const struct image_source *source = &image_sources(image, entry)[index];
	const struct lower *lower = image->stack->lowers[source->layer];

	return (struct cache_source){
		.space = lower->space,
		.path = image_string(image, source->path),
		.object = source->ino,
		.size = source->size,
		.stamp = source->stamp,
		/* One that borrows is listed as its markers say. No import makes one. */
		.may_be_stale = lower->names_inventory && !source->borrows,
	};
}

struct cache_source data_last_source(const struct image *image, const struct image_entry *entry)
{
	return data_source(image, entry, entry->source_count - 1);
}

void data_note_use(struct image *image, const struct image_entry *entry)
{
	uint32_t place;

	if (!image->recent ||
	    (entry->noted_at && image->notes - entry->noted_at < IMAGE_RECENT / 2))
		return;
	place = ++image->notes;
	((struct image_entry *)entry)->noted_at = place;
	image->recent[place % IMAGE_RECENT] = entry->id;
}

const struct image_entry *image_recent(const struct image *image, uint32_t index)
{
	return image->recent ? image_entry(image, image->recent[index]) : NULL;
}

/* With no @buffer the range is only brought into the cache. */
static int visit_range(struct image *image, const struct image_entry *entry, char *buffer,
		       uint64_t size, uint64_t offset)
{
	for (uint64_t at = offset, end; at < offset + size; at = end) {
		struct cache_source source;
		ssize_t done;

		end = offset + size;
		done = data_locate(image, entry, at, &end);
		if (done < 0)
			return (int)done;
		source = data_source(image, entry, done);
		if (end > source.size)
			return -EIO;
		done = buffer ? cache_read(&source, buffer + (at - offset), end - at, at) :
				cache_load(&source, at, end - at);
		if (done < 0)
			return (int)done;
	}
	return 0;
}

ssize_t image_read(struct image *image, const struct image_entry *entry, void *buffer, size_t size,
		   uint64_t offset)
{
	/* A file that borrows its bytes may have been cut shorter than the one that has them. */
	size = offset < entry->attr.size ? MIN(size, entry->attr.size - offset) : 0;
	data_note_use(image, entry);
	if (image->stack->fb && size && !offset)
		siblings_publish(image, entry);
	return visit_range(image, entry, buffer, size, offset) ?: (ssize_t)size;
}

int image_load(struct image *image, const struct image_entry *entry, uint64_t size, uint64_t offset)
{
	return visit_range(image, entry, NULL, size, offset);
}

int image_file_read(struct image_file *file, void *buffer, size_t size, uint64_t offset)
{
	struct cache_source source = data_last_source(file->image, file->entry);
	struct view view;

	if (cache_is_worth_filling(&source))
		return visit_range(file->image, file->entry, buffer, size, offset);
	return for_readers(view_open(file, &view) ?: view_read(view, buffer, size, offset));
}

int64_t image_file_extent(struct image_file *file, uint64_t offset, uint64_t end, bool *is_data)
{
	struct view view;
	int index = for_readers(view_open(file, &view) ?: locate_open(view, offset, &end));

	return index < 0 ? index : store_extent(file->sources[index], offset, end, is_data);
}

bool image_file_hides_holes(const struct image_file *file)
{
	for (uint32_t i = 0; i < file->entry->source_count; i++)
		if (store_traits(file->image->stack->lowers[source_at(file, i)->layer]->layer.root)
			    .is_slow)
			return true;
	return false;
}

static int check_chain(const struct chain *chain)
{
	for (uint32_t i = 0; chain && i < chain->count; i++)
		if (chain->links[i].damaged || chain->links[i].origin_lost)
			return -EIO;
	return 0;
}

int image_stamp(struct image *image, const struct image_entry *entry, bool samples,
		struct stamp *stamp)
{
	autoclose_image struct image_file file = { image, entry, NULL };
	struct view view;
	int err = view_open(&file, &view) ?: stamp_inodes(view, stamp);

	stamp->sample = 0;
	if (err)
		return err;
	return samples ? for_readers(stamp_sample(view, stamp)) : check_chain(view.chain);
}

int image_check_stamp(struct image *image, const struct image_entry *entry,
		      const struct stamp *stamp)
{
	autoclose_image struct image_file file = { image, entry, NULL };
	struct view view;

	return view_open(&file, &view) ?: view_check_stamp(view, stamp);
}
