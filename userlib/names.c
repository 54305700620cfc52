// SPDX-License-Identifier: Apache-2.0
/*
 * Published names. A directory's names come and go together, as its listing.
 *
 * The program reads *complete* before the lookup from which it concludes that a name is missing.
 * So *complete* is set after the last name is in, and the first name goes only once no program
 * can still believe in it.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "nameset.h"
#include "state.h"

struct listing {
	struct dir_key key;
	bool complete;
	size_t count; /* of names in the maps */
	/* A complete listing is never searched, so its names are only kept end to end. */
	char *packed;
	struct nameset *singles;
	UT_hash_handle hh;
};

/* An empty listing takes one entry, so that the budget bounds the number of listings too. */
static size_t cost_of(size_t count)
{
	return MAX(count, 1);
}

static bool can_fit(const struct name_table *table, size_t count)
{
	return count <= table->limit / 2;
}

static int name_insert(struct name_table *table, struct listing *listing,
		       const struct fusebpf_name *name)
{
	struct name value = { .node = name->node };
	struct long_name_key key;
	bool is_short = name_make_key(&key, listing->key.dir, name->name);
	int err = map_insert(is_short ? &table->short_names : &table->long_names, &key, &value);

	if (!err && listing->count++)
		table->used++;
	return err;
}

static void name_delete(struct name_table *table, uint64_t dir, const char *name)
{
	struct long_name_key key;
	bool is_short = name_make_key(&key, dir, name);

	map_delete(is_short ? &table->short_names : &table->long_names, &key);
}

static struct listing *listing_find(struct name_table *table, uint64_t dir)
{
	struct listing *listing;

	HASH_FIND(hh, table->listings, &dir, sizeof(dir), listing);
	return listing;
}

static struct listing *listing_new(struct name_table *table, uint64_t dir)
{
	struct listing *listing = calloc(1, sizeof(*listing));

	if (!listing)
		return NULL;
	listing->key.dir = dir;
	HASH_ADD(hh, table->listings, key, sizeof(listing->key), listing);
	if (!listing->hh.tbl) {
		free(listing);
		return NULL;
	}
	table->used += cost_of(0);
	return listing;
}

static void listing_free(struct name_table *table, struct listing *listing)
{
	table->used -= cost_of(listing->count);
	HASH_DEL(table->listings, listing);
	while (listing->singles)
		nameset_remove(&listing->singles, listing->singles);
	free(listing->packed);
	free(listing);
}

static void listing_remove(struct fusebpf *fb, struct listing *listing)
{
	struct name_table *table = &fb->names;
	const char *name = listing->packed;
	struct nameset *single, *next;

	if (listing->complete) {
		map_delete(&table->complete_dirs, &listing->key);
		drain_wait(&fb->drain);
	}
	for (size_t i = 0; name && i < listing->count; i++, name += strlen(name) + 1)
		name_delete(table, listing->key.dir, name);
	HASH_ITER(hh, listing->singles, single, next)
		name_delete(table, listing->key.dir, single->name);
	listing_free(table, listing);
}

static void make_room(struct fusebpf *fb, size_t cost)
{
	struct name_table *table = &fb->names;

	while (table->listings && table->used + cost > table->limit) {
		fb->evictions += cost_of(table->listings->count);
		listing_remove(fb, table->listings);
	}
}

void names_set_limit(struct fusebpf *fb, size_t limit)
{
	pthread_mutex_lock(&fb->names.lock);
	fb->names.limit = limit;
	make_room(fb, 0);
	pthread_mutex_unlock(&fb->names.lock);
}

static int listing_fill(struct name_table *table, struct listing *listing,
			const struct fusebpf_name *names, size_t count)
{
	struct complete_dir value;
	size_t size = 1;
	char *end;
	int err;

	for (size_t i = 0; i < count; i++)
		size += strlen(names[i].name) + 1;
	listing->packed = end = malloc(size);
	if (!end)
		return -ENOMEM;
	for (size_t i = 0; i < count; i++) {
		if (!name_has_key(names[i].name))
			continue;
		err = name_insert(table, listing, &names[i]);
		if (err)
			return err == -EEXIST ? -EINVAL : err;
		end = stpcpy(end, names[i].name) + 1;
	}
	value.names = listing->count;
	err = map_insert(&table->complete_dirs, &listing->key, &value);
	listing->complete = !err;
	return err;
}

static int publish_dir(struct fusebpf *fb, uint64_t dir, const struct fusebpf_name *names,
		       size_t count)
{
	struct listing *listing = listing_find(&fb->names, dir);
	int err;

	if (listing && listing->complete)
		return 0;
	if (listing)
		listing_remove(fb, listing);
	make_room(fb, cost_of(count));
	listing = listing_new(&fb->names, dir);
	if (!listing)
		return -ENOMEM;
	err = listing_fill(&fb->names, listing, names, count);
	if (err)
		listing_remove(fb, listing);
	return err;
}

int fusebpf_publish_dir(struct fusebpf *fb, uint64_t dir, const struct fusebpf_name *names,
			size_t count)
{
	int err;

	if (!fb)
		return -EOPNOTSUPP;
	if (!can_fit(&fb->names, count))
		return -E2BIG;
	pthread_mutex_lock(&fb->names.lock);
	err = publish_dir(fb, dir, names, count);
	pthread_mutex_unlock(&fb->names.lock);
	return err;
}

bool fusebpf_wants_dir(struct fusebpf *fb, uint64_t dir, size_t count)
{
	struct listing *listing;
	bool wanted;

	if (!fb || !can_fit(&fb->names, count))
		return false;
	pthread_mutex_lock(&fb->names.lock);
	listing = listing_find(&fb->names, dir);
	wanted = !listing || !listing->complete;
	pthread_mutex_unlock(&fb->names.lock);
	return wanted;
}

static int publish_name(struct fusebpf *fb, uint64_t dir, const struct fusebpf_name *name)
{
	struct name_table *table = &fb->names;
	struct listing *listing = listing_find(table, dir);
	struct nameset *single;
	int err;

	if (listing && (listing->complete || nameset_find(listing->singles, name->name)))
		return 0;
	/* This may evict the directory's own listing. */
	make_room(fb, 1);
	listing = listing_find(table, dir) ?: listing_new(table, dir);
	single = listing ? nameset_add(&listing->singles, name->name) : NULL;
	if (!single)
		return -ENOMEM;
	err = name_insert(table, listing, name);
	if (err)
		nameset_remove(&listing->singles, single);
	return err;
}

int fusebpf_publish_name(struct fusebpf *fb, uint64_t dir, const struct fusebpf_name *name)
{
	int err;

	if (!name_has_key(name->name))
		return -EINVAL;
	if (!fb)
		return -EOPNOTSUPP;
	pthread_mutex_lock(&fb->names.lock);
	err = publish_name(fb, dir, name);
	pthread_mutex_unlock(&fb->names.lock);
	return err;
}

void names_drop(struct fusebpf *fb, uint64_t first_dir, uint64_t last_dir)
{
	struct name_table *table = &fb->names;
	struct listing *listing, *next;

	pthread_mutex_lock(&table->lock);
	if (last_dir - first_dir < HASH_COUNT(table->listings)) {
		for (uint64_t i = 0; i <= last_dir - first_dir; i++) {
			listing = listing_find(table, first_dir + i);
			if (listing)
				listing_remove(fb, listing);
		}
	} else {
		HASH_ITER(hh, table->listings, listing, next)
			if (listing->key.dir >= first_dir && listing->key.dir <= last_dir)
				listing_remove(fb, listing);
	}
	pthread_mutex_unlock(&table->lock);
}

void names_free(struct name_table *table)
{
	while (table->listings)
		listing_free(table, table->listings);
}
