// SPDX-License-Identifier: Apache-2.0
/*
 * CephFS cannot always find an inode by its number, so it is looked for by name. Mostly one name
 * will do. But the oldest batch may have been applied in part, also by a host that has died:
 *
 *   An inode that          can be
 *   keeps its name         at that name
 *   loses it               there, in the log's directory, or at a name that it gains
 *   is new                 nowhere, or at a name that it gains
 *   is new and streamed    also in the log's directory, even if its batch is a later one
 *
 * The applier may move things during a search. It pins each inode first and counts that in
 * staged.moves, so a search that has failed can tell whether it must try again.
 */
#include "staged/stored.h"

#include <stdio.h>
#include <string.h>

#include "base/array.h"
#include "base/log.h"
#include "staged/numbering.h"

struct place {
	struct inode *dir; /* held */
	char *path;
	/* A new inode may lack its number so far. It is whatever is there, unless that is @old. */
	bool takes_any;
	uint64_t old;
};

struct search {
	struct inode *inode;
	const struct search *outer; /* the search that needs this directory */
	struct place *places;
	size_t count;
	int err;
};

struct held_name stored_held_name(const struct inode *inode)
{
	struct held_name name;

	snprintf(name.text, sizeof(name.text), STAGED_HELD_PREFIX "%jx",
		 (uintmax_t)inode_number(inode));
	return name;
}

static bool may_be_applied(const struct delta *delta)
{
	return delta->batch->end && delta->batch == TAILQ_FIRST(&delta->inode->store->batches);
}

/* The directory in which CephFS has @dir, if that is certain and @dir is not at hand. */
static struct inode *step_up(const struct inode *dir, const char **name)
{
	const struct delta *delta = TAILQ_FIRST(&dir->deltas);
	const struct dir_entry *entry = LIST_FIRST(&dir->names);

	if (dir->stored || (!delta && !entry))
		return NULL;
	if (!delta) {
		*name = entry->name;
		return entry->dir;
	}
	if (!delta->origin_dir || (may_be_applied(delta) && delta_leaves_origin(delta)))
		return NULL;
	*name = delta->origin_name;
	return delta->origin_dir->inode;
}

/* The path reaches as far up as it can, so that a deep tree takes no deep recursion. */
static struct place *add_place(struct search *search, struct inode *dir, const char *name)
{
	size_t size = strlen(name) + 1, steps = 0;
	struct inode *top = dir, *above;
	autofree char *path = NULL;
	struct place *place;
	const char *part;

	for (; steps < dir->store->inodes.count && (above = step_up(top, &part)); steps++) {
		size += strlen(part) + 1;
		top = above;
	}
	path = malloc(size);
	place = path ? array_push(&search->places, &search->count) : NULL;
	if (!place) {
		search->err = -ENOMEM;
		return NULL;
	}
	size -= strlen(name) + 1;
	memcpy(path + size, name, strlen(name) + 1);
	while (steps--) {
		dir = step_up(dir, &part);
		size -= strlen(part) + 1;
		*(char *)mempcpy(path + size, part, strlen(part)) = '/';
	}
	*place = (struct place){ inode_hold(top), .path = take(&path) };
	return place;
}

static void add_held_place(struct search *search)
{
	char path[sizeof(STAGED_LOG_DIR) + sizeof(struct held_name)];
	struct place *place;

	snprintf(path, sizeof(path), STAGED_LOG_DIR "/%s", stored_held_name(search->inode).text);
	place = add_place(search, search->inode->store->area, path);
	if (place)
		place->takes_any = true;
}

static void add_gained_places(struct search *search, const struct delta *delta)
{
	for (struct name_change *change = NULL; (change = delta_next_gain(delta, change));) {
		struct place *place = add_place(search, change->dir->inode, change->entry->name);

		if (place) {
			place->takes_any = delta->is_new;
			place->old = change->old ? inode_number(change->old->inode) : 0;
		}
	}
}

/* In the order in which the applier takes it through them. */
static void list_places(struct search *search)
{
	struct inode *inode = search->inode;
	struct delta *oldest = TAILQ_FIRST(&inode->deltas), *delta;
	struct dir_entry *entry = LIST_FIRST(&inode->names);

	if (oldest && oldest->is_new) {
		if (inode->data.is_streamed)
			add_held_place(search);
		if (may_be_applied(oldest))
			add_gained_places(search, oldest);
		return;
	}
	/* A file with several names may have lost the one by which an earlier batch knew it. */
	TAILQ_FOREACH(delta, &inode->deltas, history) {
		if (delta->origin_dir)
			add_place(search, delta->origin_dir->inode, delta->origin_name);
		if (may_be_applied(delta) && delta_leaves_origin(delta)) {
			add_held_place(search);
			add_gained_places(search, delta);
		}
	}
	if (entry && (!oldest || !S_ISDIR(inode->type)))
		add_place(search, entry->dir, entry->name);
}

static int find(struct inode *inode, const struct search *outer, struct store_obj **out);

static bool is_it(const struct inode *inode, const struct place *place, const struct attr *found)
{
	if ((found->mode & S_IFMT) != inode->type)
		return false;
	return place->takes_any ? found->ino != place->old : found->ino == inode_number(inode);
}

static int look_at(const struct search *search, const struct place *place, struct store_obj **out)
{
	autoput struct store_obj *dir = NULL, *obj = NULL;
	struct inode *inode = search->inode;
	struct attr attr;
	int err = find(place->dir, search, &dir) ?: store_walk(dir, place->path, &obj);

	err = err ?: numbering_stat(inode->store, obj, &attr);
	if (err)
		return err == -ENOTDIR || err == -ESTALE ? -ENOENT : err;
	if (!is_it(inode, place, &attr))
		return -ENOENT;
	*out = take(&obj);
	return 0;
}

/* Under staged.lock, which it drops meanwhile. */
static int search_once(struct inode *inode, const struct search *outer, struct store_obj **out)
{
	struct search search = { inode, .outer = outer };
	int err;

	list_places(&search);
	pthread_mutex_unlock(&inode->store->lock);
	err = search.err ?: -ENOENT;
	for (size_t i = 0; err == -ENOENT && i < search.count; i++)
		err = look_at(&search, &search.places[i], out);
	pthread_mutex_lock(&inode->store->lock);
	for (size_t i = 0; i < search.count; i++) {
		inode_release(search.places[i].dir);
		free(search.places[i].path);
	}
	free(search.places);
	return err;
}

static int find(struct inode *inode, const struct search *outer, struct store_obj **out)
{
	struct staged *store = inode->store;

	/* Two directories that change places each have a place inside the other. */
	for (const struct search *search = outer; search; search = search->outer)
		if (search->inode == inode)
			return -ENOENT;
	guard(&store->lock);
	while (!inode->stored) {
		uint64_t moves = store->moves, retired = store->retired;
		autoput struct store_obj *obj = NULL;
		int err = search_once(inode, outer, &obj);

		if (inode->stored || store->retired != retired || (err && store->moves != moves))
			continue;
		if (err)
			return err;
		if (TAILQ_EMPTY(&inode->deltas)) {
			*out = take(&obj);
			return 0;
		}
		inode->stored = take(&obj);
	}
	*out = store_get(inode->stored);
	return 0;
}

int stored_find(struct inode *inode, struct store_obj **out)
{
	return find(inode, NULL, out);
}

int stored_pin(struct inode *inode, struct store_obj **out)
{
	int err = stored_find(inode, out);

	guard(&inode->store->lock);
	inode->store->moves++;
	return err;
}

/* The directory that it is meant for, or the nearest above that which CephFS has. */
static int find_layout_dir(struct inode *inode, struct store_obj **out)
{
	struct staged *store = inode->store;
	struct inode *dir;
	int err = -ENOENT;

	guard(&store->lock);
	dir = view_find(store, inode->data.layout_dir);
	for (size_t steps = 0; err == -ENOENT; steps++) {
		autorelease struct inode *held =
			inode_hold(dir && steps < store->inodes.count ? dir : store->root);

		pthread_mutex_unlock(&store->lock);
		err = stored_find(held, out);
		pthread_mutex_lock(&store->lock);
		dir = LIST_EMPTY(&held->names) ? NULL : LIST_FIRST(&held->names)->dir;
	}
	return err;
}

int stored_inherit_layout(struct inode *inode, struct store_obj *obj, struct store_obj *made_in)
{
	autoput struct store_obj *dir = NULL;
	struct attr attr;
	int err = store_stat(obj, &attr);

	if (err || attr.size)
		return err;
	err = find_layout_dir(inode, &dir) ?: store_inherit_layout(obj, made_in, dir);
	/* It has had data before, and so has its layout. */
	if (err == -ENOTEMPTY)
		return 0;
	if (err != -EACCES && err != -EPERM)
		return err;
	if (!atomic_exchange(&inode->store->was_refused_layout, true))
		log_warning(
			"the Ceph key may not set layouts (the MDS capability 'p'), so some files get the layout of the upper layer's root and not of their own directory");
	return 0;
}

int stored_create(struct inode *inode, const struct attr *attr, struct inode *dir, const char *name,
		  struct store_obj **out)
{
	struct staged *store = inode->store;
	autoput struct store_obj *parent = dir ? NULL : store_get(store->log.dir);
	struct attr wanted = *attr;
	int err = dir ? stored_find(dir, &parent) : 0;

	wanted.rdev = numbering_device(attr);
	err = err ?: store_create(parent, name, &wanted, inode->target, out);
	if (err)
		return err;
	guard(&store->lock);
	if (!inode->stored)
		inode->stored = store_get(*out);
	return 0;
}
