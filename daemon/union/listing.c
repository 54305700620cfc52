// SPDX-License-Identifier: Apache-2.0
#include "union/listing.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "base/array.h"
#include "union/slot.h"

/* A mount keeps this many listings whatever their size, and more while they weigh less than that. */
#define MIN_KEPT 16
#define MAX_WEIGHT 65536
/* A listing weighs this much, and one more for each name. */
#define BASE_WEIGHT 64
/* Once this share of its names has changed, one read of the directory costs less than lookups. */
#define CHANGED_SHARE 8
#define WORD_BITS 64

RB_HEAD(name_tree, listed_name);

/* Order: tree_lock > listing.lock > listings.lock. */
struct listing {
	struct listings *owner;
	struct table_link by_dir; /* listings.lock; while it is kept */
	TAILQ_ENTRY(listing) age; /* likewise */
	size_t weight; /* listings.lock; 0 unless it is kept */
	atomic_uint refs; /* its users, and one while it is kept */

	pthread_mutex_t lock; /* guards the rest */
	bool is_loaded, is_finished;
	struct name_tree names;
	size_t name_count;
	/* A bit for each of the image's names, set if the upper layer has an object or a whiteout. */
	uint64_t *covered;
	uint32_t lower_count, covered_count;
	uint32_t covered_prefix; /* all bits below this one are set */
	char **changed; /* names that must be looked up again */
	size_t changed_count;
};

struct listings {
	pthread_mutex_t lock; /* never held across I/O */
	struct table by_dir;
	TAILQ_HEAD(, listing) by_age; /* least recently used first */
	size_t weight;
};

static int name_compare(const struct listed_name *a, const struct listed_name *b)
{
	return layer_compare(a->hash, a->text, b->hash, b->text);
}

RB_GENERATE_INTERNAL(name_tree, listed_name, link, name_compare, __attribute__((unused)) static)

static void free_names(struct listed_name *name)
{
	if (!name)
		return;
	free_names(RB_LEFT(name, link));
	free_names(RB_RIGHT(name, link));
	free(name);
}

static void free_changes(struct listing *listing)
{
	while (listing->changed_count)
		free(listing->changed[--listing->changed_count]);
	free(take(&listing->changed));
}

static void unload(struct listing *listing)
{
	free_names(RB_ROOT(&listing->names));
	RB_INIT(&listing->names);
	free(take(&listing->covered));
	free_changes(listing);
	listing->name_count = listing->covered_count = listing->covered_prefix = 0;
	listing->is_loaded = false;
}

static void unref(struct listing *listing)
{
	if (!listing || --listing->refs)
		return;
	unload(listing);
	pthread_mutex_destroy(&listing->lock);
	free(listing);
}

/* Under listings.lock. The caller gets the reference that kept it. */
static struct listing *evict(struct listing *listing)
{
	struct listings *owner = listing->owner;

	table_remove(&owner->by_dir, &listing->by_dir);
	TAILQ_REMOVE(&owner->by_age, listing, age);
	owner->weight -= listing->weight;
	listing->weight = 0;
	return listing;
}

/* Likewise, if the mount keeps too much. */
static struct listing *evict_surplus(struct listings *listings)
{
	guard(&listings->lock);
	if (listings->by_dir.count <= MIN_KEPT || listings->weight <= MAX_WEIGHT)
		return NULL;
	return evict(TAILQ_FIRST(&listings->by_age));
}

struct listings *listings_new(void)
{
	struct listings *listings = calloc(1, sizeof(*listings));

	if (!listings)
		return NULL;
	pthread_mutex_init(&listings->lock, NULL);
	TAILQ_INIT(&listings->by_age);
	return listings;
}

static void unref_link(struct table_link *link, void *context)
{
	(void)context;
	unref(container_of(link, struct listing, by_dir));
}

void listings_free(struct listings *listings)
{
	if (!listings)
		return;
	table_clear(&listings->by_dir, unref_link, NULL);
	pthread_mutex_destroy(&listings->lock);
	free(listings);
}

/* A new one is entered before it is loaded, so that it hears of changes made meanwhile. */
static struct listing *hold(const struct node *dir, bool creates)
{
	struct listings *listings = dir->fs->listings;
	struct table_link *link;
	struct listing *listing;

	guard(&listings->lock);
	link = table_find(&listings->by_dir, dir->id);
	if (link) {
		listing = container_of(link, struct listing, by_dir);
		listing->refs++;
		return listing;
	}
	listing = creates ? malloc(sizeof(*listing)) : NULL;
	if (!listing)
		return NULL;
	*listing = (struct listing){ .owner = listings,
				     .weight = BASE_WEIGHT,
				     .refs = 2,
				     .lock = PTHREAD_MUTEX_INITIALIZER };
	table_add(&listings->by_dir, &listing->by_dir, dir->id);
	TAILQ_INSERT_TAIL(&listings->by_age, listing, age);
	listings->weight += listing->weight;
	return listing;
}

/* Under listing.lock, and with a reference besides the one that keeps it. */
static void keep_or_evict(struct listing *listing)
{
	struct listings *owner = listing->owner;
	size_t weight = BASE_WEIGHT + listing->name_count + listing->lower_count / WORD_BITS;
	bool is_cheap = listing->covered_count <= listing->name_count + BASE_WEIGHT;

	guard(&owner->lock);
	if (!listing->weight)
		return;
	if (!listing->is_loaded || (listing->is_finished && is_cheap)) {
		evict(listing)->refs--;
		return;
	}
	owner->weight += weight - listing->weight;
	listing->weight = weight;
	TAILQ_REMOVE(&owner->by_age, listing, age);
	TAILQ_INSERT_TAIL(&owner->by_age, listing, age);
}

void listing_put(struct listing **listing)
{
	struct listing *self = take(listing), *surplus;

	if (!self)
		return;
	keep_or_evict(self);
	pthread_mutex_unlock(&self->lock);
	while ((surplus = evict_surplus(self->owner)))
		unref(surplus);
	unref(self);
}

void listing_finish(struct listing *listing)
{
	listing->is_finished = true;
}

static void set_covered(struct listing *listing, const struct node *dir, const char *name,
			bool is_covered)
{
	struct image *image = dir->fs->image;
	const struct image_child *child = dir->lower ? image_child(image, dir->lower, name) : NULL;
	uint32_t index = child ? child - image_children(image, dir->lower) : 0;
	uint64_t *word = &listing->covered[index / WORD_BITS], bit = 1ULL << index % WORD_BITS;

	if (!child || is_covered == !!(*word & bit))
		return;
	*word ^= bit;
	if (is_covered) {
		listing->covered_count++;
	} else {
		listing->covered_count--;
		listing->covered_prefix = MIN(listing->covered_prefix, index);
	}
}

static int add_entry(struct listing *listing, struct node *dir, const struct layer_entry *entry)
{
	size_t size = strlen(entry->name) + 1;
	struct listed_name *name;
	struct lineage lineage;
	int err;

	set_covered(listing, dir, entry->name, true);
	if (entry->marks.whiteout)
		return 0;
	/* A damaged entry is listed all the same, under its own number. */
	err = slot_trace(dir->fs, dir->lower, entry, &lineage);
	if (err && err != -EIO)
		return err;
	name = malloc(sizeof(*name) + size);
	if (!name)
		return -ENOMEM;
	*name = (struct listed_name){ .text = memcpy(name + 1, entry->name, size),
				      .hash = entry->hash,
				      .upper_ino = entry->attr.ino,
				      .ino = lineage.ino,
				      .type = entry->attr.mode };
	RB_INSERT(name_tree, &listing->names, name);
	listing->name_count++;
	return 0;
}

static int load(struct listing *listing, struct node *dir, struct store_obj *obj)
{
	autolisting struct layer_listing stored = { 0 };
	int err = dir->lower ? image_fill(dir->fs->image, dir->lower) : 0;

	if (err)
		return err;
	listing->lower_count = dir->lower ? dir->lower->child_count : 0;
	listing->covered = calloc(listing->lower_count / WORD_BITS + 1, sizeof(*listing->covered));
	if (!listing->covered)
		return -ENOMEM;
	err = layer_list(&dir->fs->upper, obj, &stored);
	for (size_t i = 0; !err && i < stored.count; i++)
		err = add_entry(listing, dir, &stored.entries[i]);
	return err;
}

static int reload_name(struct listing *listing, struct node *dir, struct store_obj *dir_obj,
		       char *text)
{
	struct layer_entry entry = { .name = text, .hash = layer_hash(text) };
	struct listed_name key = { .text = text, .hash = entry.hash };
	struct listed_name *old = RB_FIND(name_tree, &listing->names, &key);
	automarks struct marks marks = { 0 };
	autoput struct store_obj *obj = NULL;
	char stored[NAME_MAX + 1];
	int err;

	if (old) {
		RB_REMOVE(name_tree, &listing->names, old);
		listing->name_count--;
		free(old);
	}
	err = marker_encode_name(text, stored) ?: store_walk(dir_obj, stored, &obj);
	if (err == -ENOENT) {
		set_covered(listing, dir, text, false);
		return 0;
	}
	err = err ?: store_stat(obj, &entry.attr);
	err = err ?: layer_inspect(&dir->fs->upper, obj, &entry.attr, &marks);
	entry.marks = marks;
	return err ?: add_entry(listing, dir, &entry);
}

static int refresh(struct listing *listing, struct node *dir)
{
	autoput struct store_obj *obj = NULL;
	int err;

	if (listing->is_loaded && !listing->changed_count && !dir->fs->stuck)
		return 0;
	err = node_open(dir, &obj);
	if (!err && !listing->is_loaded)
		return load(listing, dir, obj);
	for (size_t i = 0; !err && i < listing->changed_count; i++)
		err = reload_name(listing, dir, obj, listing->changed[i]);
	free_changes(listing);
	return err;
}

int listing_get(struct node *dir, struct listing **out)
{
	struct listing *listing = *out = hold(dir, true);
	int err;

	if (!listing)
		return -ENOMEM;
	pthread_mutex_lock(&listing->lock);
	err = refresh(listing, dir);
	if (err)
		unload(listing);
	listing->is_loaded = !err;
	listing->is_finished = false;
	return err;
}

static bool add_change(struct listing *listing, const char *name)
{
	char **slot;

	if (listing->changed_count && !strcmp(listing->changed[listing->changed_count - 1], name))
		return true;
	if (listing->changed_count > (listing->name_count + listing->covered_count) / CHANGED_SHARE)
		return false;
	slot = array_push(&listing->changed, &listing->changed_count);
	return slot && (*slot = strdup(name));
}

void listing_note_change(struct node *dir, const char *name)
{
	autoput_listing struct listing *listing = hold(dir, false);

	if (!listing)
		return;
	pthread_mutex_lock(&listing->lock);
	if (listing->is_loaded && !add_change(listing, name))
		unload(listing);
}

struct listed_name *listing_seek(struct listing *listing, uint64_t offset)
{
	struct listed_name key = { .text = "", .hash = offset + 1 };

	return RB_NFIND(name_tree, &listing->names, &key);
}

struct listed_name *listing_next(struct listed_name *name)
{
	return RB_NEXT(name_tree, NULL, name);
}

uint32_t listing_skip_covered(struct listing *listing, uint32_t index)
{
	bool extends_prefix = index <= listing->covered_prefix;

	index = MAX(index, listing->covered_prefix);
	while (index < listing->lower_count) {
		uint64_t uncovered = ~listing->covered[index / WORD_BITS] >> index % WORD_BITS;

		if (uncovered) {
			index += __builtin_ctzll(uncovered);
			break;
		}
		index += WORD_BITS - index % WORD_BITS;
	}
	if (extends_prefix)
		listing->covered_prefix = index;
	return index;
}
