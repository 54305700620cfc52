// SPDX-License-Identifier: Apache-2.0
/*
 * A name or an inode leaves the view only after a batch has been retired. So what was read from
 * CephFS is right if the view lacks it both before and after, and no batch was retired meanwhile.
 */
#include "staged/load.h"

#include <search.h>
#include <string.h>
#include <sys/param.h>

#include "base/array.h"
#include "staged/ctimes.h"
#include "staged/numbering.h"
#include "staged/stored.h"

/* After a few lookups that find nothing, listing is cheaper. This many entries cost about one. */
#define ENTRIES_PER_MISS 64
#define FIRST_MISSES 4
/* A call is held up for no more than that many entries which it has not asked for. */
#define MOST_ENTRIES 4096

struct loaded {
	struct attr attr;
	struct xattrs xattrs;
	char *target;
};

static void loaded_free(struct loaded *loaded)
{
	xattrs_free(&loaded->xattrs);
	free(loaded->target);
}

static int read_xattrs(struct staged *store, struct store_obj *obj, struct xattrs *xattrs)
{
	autofree char *names = NULL;
	ssize_t length = store_load_xattr_names(obj, &names);

	for (ssize_t at = 0; at < length; at += (ssize_t)strlen(names + at) + 1) {
		autofree char *value = NULL;
		ssize_t size;
		int err;

		if (!strcmp(names + at, layer_mark_name(store->upper, MARK_NUMBER).text))
			continue;
		size = store_load_xattr(obj, names + at, &value);
		err = size < 0 ? (int)size : xattrs_set(xattrs, names + at, value, size);
		if (err && err != -ENODATA)
			return err;
	}
	return length < 0 ? (int)length : 0;
}

static int read_inode(struct staged *store, struct store_obj *obj, struct loaded *loaded)
{
	int err = numbering_stat(store, obj, &loaded->attr) ?:
			  read_xattrs(store, obj, &loaded->xattrs);

	if (!err)
		ctimes_recall(store, &loaded->attr);
	if (err || !S_ISLNK(loaded->attr.mode))
		return err;
	loaded->target = malloc(PATH_MAX);
	return loaded->target ? store_read_target(obj, loaded->target) : -ENOMEM;
}

static int add_inode(struct staged *store, struct loaded *loaded, struct inode **out)
{
	*out = view_add(store, &loaded->attr, loaded->target, PATH_MAX);
	if (!*out)
		return -ENOMEM;
	(*out)->xattrs = loaded->xattrs;
	loaded->xattrs = (struct xattrs){ 0 };
	return 0;
}

int load_root(struct staged *store, struct store_obj *obj, struct inode **out)
{
	cleanup(loaded_free) struct loaded loaded = { 0 };
	int err = read_inode(store, obj, &loaded);

	guard(&store->lock);
	err = err ?: add_inode(store, &loaded, out);
	if (!err)
		(*out)->stored = store_get(obj);
	return err;
}

static int add_name(struct inode *dir, const char *name, struct loaded *loaded, struct inode **out)
{
	struct inode *known = view_find(dir->store, loaded->attr.ino);
	autorelease struct inode *inode = known ? inode_hold(known) : NULL;
	int err = known ? 0 : add_inode(dir->store, loaded, &inode);

	if (err)
		return err;
	/* The layer has been changed under its mount. */
	if (known && (known->type != (loaded->attr.mode & S_IFMT) || known->died_at ||
		      (S_ISDIR(known->type) && !LIST_EMPTY(&known->names))))
		return -EIO;
	if (!entry_set(dir, name, inode))
		return -ENOMEM;
	*out = take(&inode);
	return 0;
}

/* No lock. A directory that CephFS has lost must not pass for an empty one. */
static int find_dir(struct inode *dir, struct store_obj **out)
{
	int err = stored_find(dir, out);

	return err == -ENOENT ? -EIO : err;
}

static int read_name(struct inode *dir, const char *name, struct loaded *loaded)
{
	autoput struct store_obj *parent = NULL, *obj = NULL;
	int err = find_dir(dir, &parent) ?: store_walk(parent, name, &obj);

	return err ?: read_inode(dir->store, obj, loaded);
}

static int count_down(void *context, const char *name, struct inode *inode)
{
	uint64_t *left = context;

	(void)name;
	(void)inode;
	return !--*left;
}

void load_dir(struct inode *dir, uint64_t budget)
{
	uint64_t most = MIN(MOST_ENTRIES, view_capacity(dir->store) / 2 + 1);
	bool is_last_try = budget >= most;
	int result;

	if (dir->entries.is_complete || dir->entries.is_too_large || dir->entries.count >= most)
		return;
	budget = MIN(budget, most);
	pthread_mutex_unlock(&dir->store->lock);
	result = load_list(dir, count_down, &budget);
	pthread_mutex_lock(&dir->store->lock);
	dir->entries.is_too_large |= is_last_try && result > 0;
}

/* Doubling keeps the cost of the listings that fail in proportion to the misses. */
static bool calls_for_listing(uint64_t misses)
{
	return misses >= FIRST_MISSES && powerof2(misses);
}

static bool is_hidden(struct inode *dir, const char *name)
{
	return dir == dir->store->area && !strcmp(name, STAGED_LOG_DIR);
}

int load_name(struct inode *dir, const char *name, struct inode **out)
{
	struct staged *store = dir->store;

	if (!S_ISDIR(dir->type))
		return -ENOTDIR;
	if (strlen(name) > NAME_MAX)
		return -ENAMETOOLONG;
	while (!store->broken) {
		cleanup(loaded_free) struct loaded loaded = { 0 };
		struct dir_entry *entry = entry_find(dir, name);
		uint64_t retired = store->retired;
		int err;

		if (entry && entry->inode) {
			*out = inode_hold(entry->inode);
			return 0;
		}
		if (entry || dir->entries.is_complete || is_hidden(dir, name))
			return -ENOENT;
		pthread_mutex_unlock(&store->lock);
		err = read_name(dir, name, &loaded);
		pthread_mutex_lock(&store->lock);
		if (store->retired != retired || entry_find(dir, name) || dir->entries.is_complete)
			continue;
		if (err != -ENOENT || !calls_for_listing(++dir->entries.misses))
			return err ?: add_name(dir, name, &loaded, out);
		load_dir(dir, dir->entries.misses * ENTRIES_PER_MISS);
	}
	return store->broken;
}

struct listing {
	struct inode *dir;
	load_visit_t *visit;
	void *context;
	char **names; /* that the view had at the start, in order */
	size_t count;
	uint64_t retired; /* at the start */
	int err;
};

static void listing_free(struct listing *listing)
{
	for (size_t i = 0; i < listing->count; i++)
		free(listing->names[i]);
	free(listing->names);
}

static void note_entry(const void *node, VISIT order, void *context)
{
	const struct dir_entry *entry = *(const struct dir_entry *const *)node;
	struct listing *listing = context;
	char **slot;

	if ((order != postorder && order != leaf) || !entry->inode || listing->err)
		return;
	slot = array_push(&listing->names, &listing->count);
	if (slot)
		*slot = strdup(entry->name);
	if (!slot || !*slot)
		listing->err = -ENOMEM;
}

/* As load_name(), for an object that CephFS has listed. It spares a second lookup. */
static int load_listed(struct listing *listing, const char *name, struct store_obj *obj,
		       struct inode **out)
{
	cleanup(loaded_free) struct loaded loaded = { 0 };
	struct inode *dir = listing->dir;
	struct staged *store = dir->store;
	int err;

	if (!obj || entry_find(dir, name) || is_hidden(dir, name))
		return load_name(dir, name, out);
	pthread_mutex_unlock(&store->lock);
	err = read_inode(store, obj, &loaded);
	pthread_mutex_lock(&store->lock);
	/* The applier may have been changing this name. */
	if (err || store->retired != listing->retired || entry_find(dir, name))
		return load_name(dir, name, out);
	return add_name(dir, name, &loaded, out);
}

/* @obj may be NULL. */
static int visit_name(struct listing *listing, const char *name, struct store_obj *obj)
{
	struct staged *store = listing->dir->store;
	struct inode *inode;
	int err;

	guard(&store->lock);
	err = load_listed(listing, name, obj, &inode);
	if (err)
		return err == -ENOENT ? 0 : err;
	pthread_mutex_unlock(&store->lock);
	err = listing->visit(listing->context, name, inode);
	pthread_mutex_lock(&store->lock);
	inode_release(inode);
	view_trim(store);
	return err;
}

static int compare_names(const void *name, const void *slot)
{
	return strcmp(name, *(char *const *)slot);
}

static int visit_stored(void *context, const char *name, struct store_obj *obj,
			const struct attr *attr)
{
	struct listing *listing = context;

	(void)attr;
	if (listing->count &&
	    bsearch(name, listing->names, listing->count, sizeof(char *), compare_names))
		return 0;
	return visit_name(listing, name, obj);
}

int load_list(struct inode *dir, load_visit_t *visit, void *context)
{
	cleanup(listing_free) struct listing listing = { dir, visit, .context = context };
	autoput struct store_obj *stored = NULL;
	struct staged *store = dir->store;
	uint64_t evictions;
	bool is_complete;
	int err;

	if (!S_ISDIR(dir->type))
		return -ENOTDIR;
	pthread_mutex_lock(&store->lock);
	twalk_r(dir->entries.tree, note_entry, &listing);
	is_complete = dir->entries.is_complete;
	evictions = dir->entries.evictions;
	listing.retired = store->retired;
	pthread_mutex_unlock(&store->lock);

	err = listing.err;
	for (size_t i = 0; !err && i < listing.count; i++)
		err = visit_name(&listing, listing.names[i], NULL);
	if (err || is_complete)
		return err;
	err = find_dir(dir, &stored) ?: store_list(stored, visit_stored, &listing);
	guard(&store->lock);
	if (!err && dir->entries.evictions == evictions) {
		dir->entries.is_complete = true;
		dir->entries.misses = 0;
	}
	return err;
}

int load_check_empty(struct inode *dir)
{
	while (!dir->entries.count && !dir->entries.is_complete) {
		uint64_t budget = 1;
		int result;

		pthread_mutex_unlock(&dir->store->lock);
		result = load_list(dir, count_down, &budget);
		pthread_mutex_lock(&dir->store->lock);
		if (result)
			return result < 0 ? result : -ENOTEMPTY;
	}
	return dir->entries.count ? -ENOTEMPTY : 0;
}
