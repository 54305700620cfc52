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
	struct node *dir; /* these two only while it is locked; the second may be NULL */
	struct store_obj *dir_obj;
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
	store_put(take(&self->dir_obj));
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

static void set_covered(struct listing *listing, const char *name, bool is_covered)
{
	const struct node *dir = listing->dir;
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

/* The upper layer has @text. */
static struct listed_name *add_name(struct listing *listing, const char *text)
{
	size_t size = strlen(text) + 1;
	struct listed_name *name = malloc(sizeof(*name) + size);

	if (!name)
		return NULL;
	*name = (struct listed_name){ .text = memcpy(name + 1, text, size),
				      .hash = layer_hash(text) };
	RB_INSERT(name_tree, &listing->names, name);
	listing->name_count++;
	set_covered(listing, text, true);
	return name;
}

static void drop_name(struct listing *listing, struct listed_name *name)
{
	RB_REMOVE(name_tree, &listing->names, name);
	listing->name_count--;
	free(name);
}

/* A whiteout's name is dropped, and goes on covering the image's. */
static int describe(struct listing *listing, struct listed_name *name,
		    const struct layer_entry *entry)
{
	struct lineage lineage;
	int err;

	if (entry->marks.whiteout) {
		drop_name(listing, name);
		return 0;
	}
	/* A damaged entry is listed all the same, under its own number. */
	err = slot_trace(listing->dir->fs, listing->dir->lower, entry, &lineage);
	if (err && err != -EIO)
		return err;
	name->upper_ino = entry->attr.ino;
	name->ino = lineage.ino;
	name->type = entry->attr.mode;
	name->is_inspected = true;
	return 0;
}

static int open_dir(struct listing *listing)
{
	return listing->dir_obj ? 0 : node_open(listing->dir, &listing->dir_obj);
}

/* @name is dropped if it is a whiteout, and with -ENOENT if it is missing. */
static int inspect(struct listing *listing, struct listed_name *name)
{
	struct layer_entry entry = { .name = (char *)name->text };
	automarks struct marks marks = { 0 };
	autoput struct store_obj *obj = NULL;
	char stored[NAME_MAX + 1];
	int err = open_dir(listing) ?: marker_encode_name(name->text, stored);

	err = err ?: store_walk(listing->dir_obj, stored, &obj);
	/* A mount point is no part of the layer. */
	if (err == -ENOENT || err == -EXDEV) {
		drop_name(listing, name);
		return -ENOENT;
	}
	err = err ?: store_stat(obj, &entry.attr);
	err = err ?: layer_inspect(&listing->dir->fs->upper, obj, &entry.attr, &marks);
	entry.marks = marks;
	return err ?: describe(listing, name, &entry);
}

static int add_stored_name(void *context, const char *stored)
{
	char text[NAME_MAX + 1];

	if (!marker_decode_name(stored, text))
		return 0;
	return add_name(context, text) ? 0 : -ENOMEM;
}

static int load_inspected(struct listing *listing)
{
	autolisting struct layer_listing stored = { 0 };
	int err = layer_list(&listing->dir->fs->upper, listing->dir_obj, &stored);

	for (size_t i = 0; !err && i < stored.count; i++) {
		struct listed_name *name = add_name(listing, stored.entries[i].name);

		err = name ? describe(listing, name, &stored.entries[i]) : -ENOMEM;
	}
	return err;
}

/* Where names alone are cheap, each is inspected only when a reader comes to it. */
static int load(struct listing *listing)
{
	const struct node *dir = listing->dir;
	int err = open_dir(listing);

	if (err)
		return err;
	listing->lower_count = dir->lower ? dir->lower->child_count : 0;
	listing->covered = calloc(listing->lower_count / WORD_BITS + 1, sizeof(*listing->covered));
	if (!listing->covered)
		return -ENOMEM;
	err = store_list_names(listing->dir_obj, add_stored_name, listing);
	return err == -EOPNOTSUPP ? load_inspected(listing) : err;
}

static int reload_name(struct listing *listing, const char *text)
{
	struct listed_name key = { .text = text, .hash = layer_hash(text) };
	struct listed_name *name = RB_FIND(name_tree, &listing->names, &key);
	int err;

	if (!name)
		name = add_name(listing, text);
	err = name ? inspect(listing, name) : -ENOMEM;
	if (err != -ENOENT)
		return err;
	set_covered(listing, text, false);
	return 0;
}

static int refresh(struct listing *listing)
{
	int err = 0;

	if (listing->dir->fs->stuck)
		return -EIO;
	if (!listing->is_loaded)
		return load(listing);
	for (size_t i = 0; !err && i < listing->changed_count; i++)
		err = reload_name(listing, listing->changed[i]);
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
	listing->dir = dir;
	err = refresh(listing);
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

/* The first name from @name on that is shown. */
static int find_shown(struct listing *listing, struct listed_name *name, struct listed_name **out)
{
	while (name && !name->is_inspected) {
		struct listed_name *next = RB_NEXT(name_tree, NULL, name);
		size_t count = listing->name_count;
		int err = inspect(listing, name);

		if (err && err != -ENOENT)
			return err;
		if (listing->name_count < count)
			name = next;
	}
	*out = name;
	return 0;
}

int listing_seek(struct listing *listing, uint64_t offset, struct listed_name **out)
{
	struct listed_name key = { .text = "", .hash = offset + 1 };

	return find_shown(listing, RB_NFIND(name_tree, &listing->names, &key), out);
}

int listing_next(struct listing *listing, struct listed_name **name)
{
	return find_shown(listing, RB_NEXT(name_tree, NULL, *name), name);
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
