// SPDX-License-Identifier: Apache-2.0
#include "union/dir_cache.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "base/array.h"
#include "fusebpf_outbox.h"
#include "union/lookup.h"

/* A mount keeps this many caches whatever their size, and more while they weigh less than that. */
#define MIN_KEPT 16
#define MAX_WEIGHT 65536
/* A cache weighs this much, and one more for each name. */
#define BASE_WEIGHT 64
/* Once this share of its names has changed, one read of the directory costs less than lookups. */
#define CHANGED_SHARE 8
#define WORD_BITS 64

RB_HEAD(name_tree, cached_name);

/* Order: tree_lock > dir_cache.lock > dir_caches.lock. */
struct dir_cache {
	struct dir_caches *owner;
	struct table_link by_dir; /* dir_caches.lock; while it is kept */
	TAILQ_ENTRY(dir_cache) age; /* likewise */
	size_t weight; /* dir_caches.lock; 0 unless it is kept */
	atomic_uint refs; /* its users, and one while it is kept */

	pthread_mutex_t lock; /* guards the rest */
	struct node *dir; /* these two only while it is locked; the second may be NULL */
	struct store_obj *dir_obj;
	bool is_loaded, is_finished;
	struct name_tree names;
	size_t name_count;
	/* A bit for each of the image's names, set if an upper object or whiteout hides it. */
	uint64_t *covered;
	uint32_t lower_count, covered_count;
	uint32_t covered_prefix; /* all bits below this one are set */
	char **changed; /* names that must be looked up again */
	size_t changed_count;
};

static int name_compare(const struct cached_name *a, const struct cached_name *b)
{
	return layer_compare(a->hash, a->text, b->hash, b->text);
}

RB_GENERATE_INTERNAL(name_tree, cached_name, link, name_compare, __attribute__((unused)) static)

static void free_names(struct cached_name *name)
{
	if (!name)
		return;
	free_names(RB_LEFT(name, link));
	free_names(RB_RIGHT(name, link));
	free(name);
}

static void free_changes(struct dir_cache *cache)
{
	while (cache->changed_count)
		free(cache->changed[--cache->changed_count]);
	free(take(&cache->changed));
}

static void unload(struct dir_cache *cache)
{
	free_names(RB_ROOT(&cache->names));
	RB_INIT(&cache->names);
	free(take(&cache->covered));
	free_changes(cache);
	cache->name_count = cache->covered_count = cache->covered_prefix = 0;
	cache->is_loaded = false;
}

static void unref(struct dir_cache *cache)
{
	if (!cache || --cache->refs)
		return;
	unload(cache);
	pthread_mutex_destroy(&cache->lock);
	free(cache);
}

/* Under dir_caches.lock. The caller gets the reference that kept it. */
static struct dir_cache *evict(struct dir_cache *cache)
{
	struct dir_caches *owner = cache->owner;

	table_remove(&owner->by_dir, &cache->by_dir);
	TAILQ_REMOVE(&owner->by_age, cache, age);
	owner->weight -= cache->weight;
	cache->weight = 0;
	return cache;
}

/* Likewise, if the mount keeps too much. */
static struct dir_cache *evict_surplus(struct dir_caches *caches)
{
	guard(&caches->lock);
	if (caches->by_dir.count <= MIN_KEPT || caches->weight <= MAX_WEIGHT)
		return NULL;
	return evict(TAILQ_FIRST(&caches->by_age));
}

static void unref_link(struct table_link *link, void *context)
{
	(void)context;
	unref(container_of(link, struct dir_cache, by_dir));
}

void dir_caches_free(struct dir_caches *caches)
{
	table_clear(&caches->by_dir, unref_link, NULL);
}

/* A new one is entered before it is loaded, so that it hears of changes made meanwhile. */
static struct dir_cache *hold(const struct node *dir, bool creates)
{
	struct dir_caches *caches = &dir->fs->dir_caches;
	struct table_link *link;
	struct dir_cache *cache;

	guard(&caches->lock);
	link = table_find(&caches->by_dir, dir->id);
	if (link) {
		cache = container_of(link, struct dir_cache, by_dir);
		cache->refs++;
		return cache;
	}
	cache = creates ? malloc(sizeof(*cache)) : NULL;
	if (!cache)
		return NULL;
	*cache = (struct dir_cache){
		.owner = caches, .weight = BASE_WEIGHT, .refs = 2, .lock = PTHREAD_MUTEX_INITIALIZER
	};
	table_add(&caches->by_dir, &cache->by_dir, dir->id);
	TAILQ_INSERT_TAIL(&caches->by_age, cache, age);
	caches->weight += cache->weight;
	return cache;
}

/* Under dir_cache.lock, and with a reference besides the one that keeps it. */
static void keep_or_evict(struct dir_cache *cache)
{
	struct dir_caches *owner = cache->owner;
	size_t weight = BASE_WEIGHT + cache->name_count + cache->lower_count / WORD_BITS;
	bool is_cheap = cache->covered_count <= cache->name_count + BASE_WEIGHT;

	guard(&owner->lock);
	if (!cache->weight)
		return;
	if (!cache->is_loaded || (cache->is_finished && is_cheap)) {
		evict(cache)->refs--;
		return;
	}
	owner->weight += weight - cache->weight;
	cache->weight = weight;
	TAILQ_REMOVE(&owner->by_age, cache, age);
	TAILQ_INSERT_TAIL(&owner->by_age, cache, age);
}

void dir_cache_put(struct dir_cache **cache)
{
	struct dir_cache *self = take(cache), *surplus;

	if (!self)
		return;
	store_put(take(&self->dir_obj));
	keep_or_evict(self);
	pthread_mutex_unlock(&self->lock);
	while ((surplus = evict_surplus(self->owner)))
		unref(surplus);
	unref(self);
}

void dir_cache_finish(struct dir_cache *cache)
{
	cache->is_finished = true;
}

static void set_covered(struct dir_cache *cache, const char *name, bool is_covered)
{
	const struct node *dir = cache->dir;
	struct image *image = dir->fs->image;
	const struct image_child *child = dir->lower ? image_child(image, dir->lower, name) : NULL;
	uint32_t index = child ? child - image_children(image, dir->lower) : 0;
	uint64_t *word = &cache->covered[index / WORD_BITS], bit = 1ULL << index % WORD_BITS;

	if (!child || is_covered == !!(*word & bit))
		return;
	*word ^= bit;
	if (is_covered) {
		cache->covered_count++;
	} else {
		cache->covered_count--;
		cache->covered_prefix = MIN(cache->covered_prefix, index);
	}
}

/* A directory that merges must keep the image's order. Any other has that of BPF's listings. */
static uint64_t offset_of(const struct dir_cache *cache, const char *text)
{
	return cache->dir->lower ? store_name_hash(text) : fusebpf_name_offset(text);
}

/* The upper layer has @text. */
static struct cached_name *add_name(struct dir_cache *cache, const char *text)
{
	size_t size = strlen(text) + 1;
	struct cached_name *name = malloc(sizeof(*name) + size);

	if (!name)
		return NULL;
	*name = (struct cached_name){ .text = memcpy(name + 1, text, size),
				      .hash = offset_of(cache, text) };
	RB_INSERT(name_tree, &cache->names, name);
	cache->name_count++;
	set_covered(cache, text, true);
	return name;
}

static void drop_name(struct dir_cache *cache, struct cached_name *name)
{
	RB_REMOVE(name_tree, &cache->names, name);
	cache->name_count--;
	free(name);
}

/* A whiteout's name is dropped, and goes on covering the image's. */
static int describe(struct dir_cache *cache, struct cached_name *name,
		    const struct layer_entry *entry)
{
	struct lineage lineage;
	int err;

	if (entry->marks.whiteout) {
		drop_name(cache, name);
		return 0;
	}
	/* A damaged entry is listed all the same, under its own number. */
	err = lineage_trace(cache->dir->fs, cache->dir->lower, entry, &lineage);
	if (err && err != -EIO)
		return err;
	name->upper_ino = entry->attr.ino;
	name->ino = lineage.ino;
	name->type = entry->attr.mode;
	name->is_inspected = true;
	return 0;
}

static int open_dir(struct dir_cache *cache)
{
	return cache->dir_obj ? 0 : node_open(cache->dir, &cache->dir_obj);
}

/* @name is dropped if it is a whiteout, and with -ENOENT if it is missing. */
static int inspect(struct dir_cache *cache, struct cached_name *name)
{
	struct layer_entry entry = { .name = (char *)name->text };
	automarks struct marks marks = { 0 };
	autoput struct store_obj *obj = NULL;
	char stored[NAME_MAX + 1];
	int err = open_dir(cache) ?: marker_encode_name(name->text, stored);

	err = err ?: store_walk(cache->dir_obj, stored, &obj);
	/* A mount point is no part of the layer. */
	if (err == -ENOENT || err == -EXDEV) {
		drop_name(cache, name);
		return -ENOENT;
	}
	err = err ?: store_stat(obj, &entry.attr);
	err = err ?: layer_inspect(&cache->dir->fs->upper, obj, &entry.attr, &marks);
	entry.marks = marks;
	return err ?: describe(cache, name, &entry);
}

static int add_stored_name(void *context, const char *stored)
{
	char text[NAME_MAX + 1];

	if (!marker_decode_name(stored, text))
		return 0;
	return add_name(context, text) ? 0 : -ENOMEM;
}

static int load_inspected(struct dir_cache *cache)
{
	autolisting struct layer_listing stored = { 0 };
	int err = layer_list(&cache->dir->fs->upper, cache->dir_obj, &stored);

	for (size_t i = 0; !err && i < stored.count; i++) {
		struct cached_name *name = add_name(cache, stored.entries[i].name);

		err = name ? describe(cache, name, &stored.entries[i]) : -ENOMEM;
	}
	return err;
}

/* Where names alone are cheap, each is inspected only when a reader comes to it. */
static int load(struct dir_cache *cache)
{
	const struct node *dir = cache->dir;
	int err = open_dir(cache);

	if (err)
		return err;
	cache->lower_count = dir->lower ? dir->lower->child_count : 0;
	cache->covered = calloc(cache->lower_count / WORD_BITS + 1, sizeof(*cache->covered));
	if (!cache->covered)
		return -ENOMEM;
	err = store_list_names(cache->dir_obj, add_stored_name, cache);
	return err == -EOPNOTSUPP ? load_inspected(cache) : err;
}

static int reload_name(struct dir_cache *cache, const char *text)
{
	struct cached_name key = { .text = text, .hash = offset_of(cache, text) };
	struct cached_name *name = RB_FIND(name_tree, &cache->names, &key);
	int err;

	if (!name)
		name = add_name(cache, text);
	err = name ? inspect(cache, name) : -ENOMEM;
	if (err != -ENOENT)
		return err;
	set_covered(cache, text, false);
	return 0;
}

static int refresh(struct dir_cache *cache)
{
	int err = 0;

	if (cache->dir->fs->stuck)
		return -EIO;
	if (!cache->is_loaded)
		return load(cache);
	for (size_t i = 0; !err && i < cache->changed_count; i++)
		err = reload_name(cache, cache->changed[i]);
	free_changes(cache);
	return err;
}

int dir_cache_get(struct node *dir, struct dir_cache **out)
{
	struct dir_cache *cache = hold(dir, true);
	int err;

	*out = cache;
	if (!cache)
		return -ENOMEM;
	pthread_mutex_lock(&cache->lock);
	cache->dir = dir;
	err = refresh(cache);
	if (err)
		unload(cache);
	cache->is_loaded = !err;
	cache->is_finished = false;
	return err;
}

static bool add_change(struct dir_cache *cache, const char *name)
{
	char **slot;

	if (cache->changed_count && !strcmp(cache->changed[cache->changed_count - 1], name))
		return true;
	if (cache->changed_count > (cache->name_count + cache->covered_count) / CHANGED_SHARE)
		return false;
	slot = array_push(&cache->changed, &cache->changed_count);
	if (slot)
		*slot = strdup(name);
	return slot && *slot;
}

void dir_cache_note_change(struct node *dir, const char *name)
{
	autoput_dir_cache struct dir_cache *cache = hold(dir, false);

	if (!cache)
		return;
	pthread_mutex_lock(&cache->lock);
	if (cache->is_loaded && !add_change(cache, name))
		unload(cache);
}

/* The first name from @name on that is shown. */
static int find_shown(struct dir_cache *cache, struct cached_name *name, struct cached_name **out)
{
	while (name && !name->is_inspected) {
		struct cached_name *next = RB_NEXT(name_tree, NULL, name);
		size_t count = cache->name_count;
		int err = inspect(cache, name);

		if (err && err != -ENOENT)
			return err;
		if (cache->name_count < count)
			name = next;
	}
	*out = name;
	return 0;
}

int dir_cache_seek(struct dir_cache *cache, uint64_t offset, struct cached_name **out)
{
	struct cached_name key = { .text = "", .hash = offset + 1 };

	return find_shown(cache, RB_NFIND(name_tree, &cache->names, &key), out);
}

int dir_cache_next(struct dir_cache *cache, struct cached_name **name)
{
	return find_shown(cache, RB_NEXT(name_tree, NULL, *name), name);
}

uint32_t dir_cache_skip_covered(struct dir_cache *cache, uint32_t index)
{
	bool extends_prefix = index <= cache->covered_prefix;

	index = MAX(index, cache->covered_prefix);
	while (index < cache->lower_count) {
		uint64_t uncovered = ~cache->covered[index / WORD_BITS] >> index % WORD_BITS;

		if (uncovered) {
			index += __builtin_ctzll(uncovered);
			break;
		}
		index += WORD_BITS - index % WORD_BITS;
	}
	if (extends_prefix)
		cache->covered_prefix = index;
	return index;
}
