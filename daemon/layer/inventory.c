// SPDX-License-Identifier: Apache-2.0
/*
 * A layer seen through its inventory, as one more kind of store. Markers are read above this, by
 * the code that reads them in any layer, so they cannot mean anything else here.
 */
#include "layer/inventory.h"

#include <bsd/sys/time.h>
#include <stdio.h>
#include <sys/param.h>

#include "base/error.h"
#include "base/log.h"
#include "base/path.h"
#include "layer/inventory_format.h"
#include "layer/inventory_index.h"
#include "store/backend.h"

struct inventory {
	atomic_uint refs; /* objects */
	struct store_ops ops; /* with the traits of @tree */
	struct store_obj *dir, *tree;
	char *name;
	uint64_t id, dev;
	struct pages index;
	atomic_bool is_abandoned;
	pthread_mutex_t data_lock;
	struct pages data; /* data_lock, to open it */
};

struct listed_obj {
	struct store_obj base;
	struct inventory *inventory;
	struct inventory_entry *entry;
	char *path;
};

/* Open on a small file, whose bytes the inventory has. */
struct listed_file {
	struct store_file base;
	struct store_obj *obj;
	char bytes[];
};

static struct listed_obj *listed(struct store_obj *obj)
{
	return container_of(obj, struct listed_obj, base);
}

static void inventory_put(struct inventory *inventory)
{
	if (--inventory->refs)
		return;
	pages_close(&inventory->index);
	pages_close(&inventory->data);
	store_put(inventory->dir);
	store_put(inventory->tree);
	free(inventory->name);
	free(inventory);
}

/* Takes @entry and @path, also on failure. @path may be NULL for want of memory. */
static int wrap(struct inventory *inventory, struct inventory_entry *entry, char *path,
		struct store_obj **out)
{
	struct listed_obj *obj = path ? malloc(sizeof(*obj)) : NULL;

	if (!obj) {
		free(entry);
		free(path);
		return -ENOMEM;
	}
	entry->attr.dev = inventory->dev;
	inventory->refs++;
	*obj = (struct listed_obj){ { &inventory->ops, 1 }, inventory, entry, path };
	*out = &obj->base;
	return 0;
}

static void listed_free(struct store_obj *obj)
{
	inventory_put(listed(obj)->inventory);
	free(listed(obj)->entry);
	free(listed(obj)->path);
	free(listed(obj));
}

static const char *describe_failure(int err)
{
	return err == -EBADMSG ? "it is damaged, or is that of another layer" : strerror(-err);
}

static void log_unused(const char *name, const char *cause)
{
	log_warning("%s: not using its inventory: %s", name, cause);
}

/* Whether, after @err from the inventory, the store must answer. What was read stays good. */
static bool falls_back(struct inventory *inventory, int err)
{
	if (err && err != -ENOMEM && !atomic_exchange(&inventory->is_abandoned, true))
		log_unused(inventory->name, describe_failure(err));
	return err;
}

static int open_stored(struct store_obj *obj, struct store_obj **out)
{
	return store_walk(listed(obj)->inventory->tree, listed(obj)->path, out);
}

/* If there is no such entry, @result may get a cause other than -ENOENT. */
static int find_path(struct listed_obj *dir, const char *path, struct inventory_entry **out,
		     int *result)
{
	autofree struct inventory_entry *found = NULL;

	for (const struct inventory_entry *at = dir->entry; *path; at = found) {
		struct inventory_entry *next = NULL;
		size_t length = strcspn(path, "/");
		int err;

		if (!S_ISDIR(at->attr.mode) || length > NAME_MAX) {
			*result = S_ISDIR(at->attr.mode) ? -ENAMETOOLONG : -ENOTDIR;
			return 0;
		}
		err = inventory_find(&dir->inventory->index, at, path, length, &next);
		if (!next)
			return err;
		/* A file's entry gets its directory's range, for reading ahead. */
		if (!S_ISDIR(next->attr.mode)) {
			next->data = at->data;
			next->data_size = at->data_size;
		}
		free(found);
		found = next;
		path += length + (path[length] == '/');
	}
	*out = take(&found);
	return 0;
}

static int listed_walk(struct store_obj *dir, const char *path, struct store_obj **out)
{
	struct inventory *inventory = listed(dir)->inventory;
	autofree char *whole = path_join(listed(dir)->path, path);
	struct inventory_entry *entry = NULL;
	int result = -ENOENT;

	if (!whole)
		return -ENOMEM;
	if (inventory->is_abandoned ||
	    falls_back(inventory, find_path(listed(dir), path, &entry, &result)))
		return store_walk(inventory->tree, whole, out);
	return entry ? wrap(inventory, entry, take(&whole), out) : result;
}

static int listed_stat(struct store_obj *obj, struct attr *attr)
{
	*attr = listed(obj)->entry->attr;
	return 0;
}

static ssize_t listed_readlink(struct store_obj *obj, char *target, size_t size)
{
	const struct inventory_entry *entry = listed(obj)->entry;

	if (!S_ISLNK(entry->attr.mode))
		return -EINVAL;
	size = MIN(size, entry->target_size);
	memcpy(target, entry->target, size);
	return (ssize_t)size;
}

struct entries {
	struct inventory_entry **items;
	size_t count;
};

static void entries_free(struct entries *entries)
{
	for (size_t i = 0; entries->items && i < entries->count; i++)
		free(entries->items[i]);
	free(entries->items);
}

/* All of it is checked before the first visit, since the store could not take over halfway. */
static int listed_list(struct store_obj *dir, store_visit_t *visit, void *context)
{
	struct inventory *inventory = listed(dir)->inventory;
	const struct inventory_entry *entry = listed(dir)->entry;
	cleanup(entries_free) struct entries entries = { .count = entry->count };
	autoput struct store_obj *stored = NULL;
	int err = 0;

	if (!S_ISDIR(entry->attr.mode))
		return -ENOTDIR;
	entries.items = calloc(entries.count + 1, sizeof(struct inventory_entry *));
	if (!entries.items)
		return -ENOMEM;
	if (inventory->is_abandoned ||
	    falls_back(inventory, inventory_list(&inventory->index, entry, entries.items)))
		return open_stored(dir, &stored) ?: store_list(stored, visit, context);

	for (size_t i = 0; !err && i < entries.count; i++) {
		struct inventory_entry *child = take(&entries.items[i]);
		autoput struct store_obj *obj = NULL;

		err = wrap(inventory, child, path_join(listed(dir)->path, child->name), &obj) ?:
			      visit(context, child->name, obj, &child->attr);
	}
	return err;
}

static ssize_t listed_getxattr(struct store_obj *obj, const char *name, void *value, size_t size)
{
	for (struct inventory_xattr xattr = { 0 };
	     inventory_next_xattr(listed(obj)->entry, &xattr);) {
		if (strcmp(xattr.name, name) != 0)
			continue;
		if (size && size < xattr.size)
			return -ERANGE;
		if (size)
			memcpy(value, xattr.value, xattr.size);
		return (ssize_t)xattr.size;
	}
	return -ENODATA;
}

static ssize_t listed_listxattr(struct store_obj *obj, char *names, size_t size)
{
	size_t total = 0;

	for (struct inventory_xattr xattr = { 0 };
	     inventory_next_xattr(listed(obj)->entry, &xattr);) {
		size_t length = strlen(xattr.name) + 1;

		if (size && total + length > size)
			return -ERANGE;
		if (size)
			memcpy(names + total, xattr.name, length);
		total += length;
	}
	return (ssize_t)total;
}

static bool listed_recall(struct store_obj *dir, const char *path, void *buffer, size_t size)
{
	autofree struct inventory_entry *entry = NULL;
	int result;

	if (listed(dir)->inventory->is_abandoned || find_path(listed(dir), path, &entry, &result) ||
	    !entry || !S_ISREG(entry->attr.mode) || entry->attr.size <= INVENTORY_SMALL_FILE ||
	    size > sizeof(entry->start))
		return false;
	memcpy(buffer, entry->start, size);
	return true;
}

/* Many layers are mounted and never have a file read. */
static int open_data(struct inventory *inventory)
{
	guard(&inventory->data_lock);
	if (inventory->data.file)
		return 0;
	return pages_open(&inventory->data, inventory->dir, INVENTORY_DATA,
			  inventory_data_seed(inventory->id));
}

static int load_bytes(struct inventory *inventory, const struct inventory_entry *entry, char *bytes)
{
	int err = open_data(inventory) ?:
			  pages_read(&inventory->data, bytes, entry->body_size, entry->body);

	/* A program that reads some of a directory's files, such as its modules, will read more. */
	if (!err)
		pages_expect(&inventory->data, entry->data_size, entry->data);
	return err;
}

static int open_stored_file(struct store_obj *obj, struct store_file **out)
{
	autoput struct store_obj *stored = NULL;

	return open_stored(obj, &stored) ?: store_open_uncached(stored, out);
}

/* The bytes are loaded here, so that a file's attributes and its bytes come from the same place. */
static int listed_open(struct store_obj *obj, bool writable, struct store_file **out)
{
	struct inventory *inventory = listed(obj)->inventory;
	const struct inventory_entry *entry = listed(obj)->entry;
	autofree struct listed_file *file = NULL;

	if (writable)
		return -EROFS;
	if (!S_ISREG(entry->attr.mode) || entry->body_size != entry->attr.size ||
	    inventory->is_abandoned)
		return open_stored_file(obj, out);
	file = malloc(sizeof(*file) + entry->body_size);
	if (!file)
		return -ENOMEM;
	if (entry->body_size && falls_back(inventory, load_bytes(inventory, entry, file->bytes)))
		return open_stored_file(obj, out);
	file->base = (struct store_file){ obj->ops, -1 };
	file->obj = store_get(obj);
	*out = &take(&file)->base;
	return 0;
}

static struct store_obj *obj_of(struct store_file *file)
{
	return container_of(file, struct listed_file, base)->obj;
}

static int listed_close(struct store_file *file)
{
	store_put(obj_of(file));
	free(container_of(file, struct listed_file, base));
	return 0;
}

static int listed_file_stat(struct store_file *file, struct attr *attr)
{
	return listed_stat(obj_of(file), attr);
}

static ssize_t listed_read(struct store_file *file, void *buffer, size_t size, uint64_t offset)
{
	uint64_t length = listed(obj_of(file))->entry->body_size;

	if (offset >= length)
		return 0;
	size = MIN(size, length - offset);
	memcpy(buffer, container_of(file, struct listed_file, base)->bytes + offset, size);
	return (ssize_t)size;
}

/* Only the bytes of a remote store are copied, and that knows of no holes. */
static int64_t listed_seek(struct store_file *file, uint64_t offset, int whence)
{
	uint64_t size = listed(obj_of(file))->entry->attr.size;

	return offset >= size ? -ENXIO : (int64_t)(whence == SEEK_DATA ? offset : size);
}

static int listed_statfs(struct store_obj *dir, struct statvfs *st)
{
	return store_statfs(listed(dir)->inventory->tree, st);
}

static const struct store_ops listed_ops = {
	.is_stacked = true,
	.free = listed_free,
	.walk = listed_walk,
	.stat = listed_stat,
	.readlink = listed_readlink,
	.list = listed_list,
	.getxattr = listed_getxattr,
	.listxattr = listed_listxattr,
	.recall = listed_recall,
	.open = listed_open,
	.close = listed_close,
	.file_stat = listed_file_stat,
	.read = listed_read,
	.seek = listed_seek,
	.statfs = listed_statfs,
};

bool inventory_is_named(struct store_obj *tree)
{
	return store_getxattr(tree, INVENTORY_MARKER, NULL, 0) != -ENODATA;
}

static int read_marker(struct store_obj *tree, uint64_t *id, struct error *error)
{
	autofree char *text = NULL;
	ssize_t length = store_load_xattr(tree, INVENTORY_MARKER, &text);
	char *space = length > 0 ? strchr(text, ' ') : NULL;
	uint32_t version;

	if (length < 0)
		return error_errno(error, (int)length, "cannot read its marker");
	if (space)
		*space = 0;
	if (!space || !marker_parse_number(text, space - text, &version))
		return error_set(error, -EBADMSG, "its marker is damaged");
	if (version != INVENTORY_VERSION)
		return error_set(error, -EPROTONOSUPPORT,
				 "its version is %u, and this program reads %d", version,
				 INVENTORY_VERSION);
	if (text + length - space - 1 != MARKER_HEX_SIZE || !marker_parse_hex(space + 1, id))
		return error_set(error, -EBADMSG, "its marker is damaged");
	return 0;
}

static int check_tree(struct inventory *inventory, const struct attr *root, struct timespec sealed,
		      struct error *error)
{
	struct timespec changed;
	struct attr attr;
	int err =
		store_last_change(inventory->tree, &changed) ?: store_stat(inventory->tree, &attr);

	if (err)
		return error_errno(error, err, "cannot examine the layer");
	if (attr.ino != root->ino || timespeccmp(&attr.btime, &root->btime, !=))
		return error_set(error, -ESTALE,
				 "the layer is a copy of the one that it describes");
	if (timespeccmp(&attr.ctime, &root->ctime, !=) || timespeccmp(&changed, &sealed, >))
		return error_set(error, -ESTALE, "the layer has changed since it was written");
	inventory->dev = attr.dev;
	return 0;
}

static int load(struct inventory *inventory, struct store_obj **out, struct error *error)
{
	autofree struct inventory_entry *root = NULL;
	struct timespec sealed;
	int err = read_marker(inventory->tree, &inventory->id, error);

	if (err)
		return err;
	err = inventory->dir ? 0 : store_parent(inventory->tree, &inventory->dir);
	err = err ?: pages_open(&inventory->index, inventory->dir, INVENTORY_INDEX, inventory->id);
	err = err ?: inventory_root(&inventory->index, &root, &sealed);
	if (err)
		return error_set(error, -EIO, "%s", describe_failure(err));
	err = check_tree(inventory, &root->attr, sealed, error);
	if (err)
		return err;
	err = wrap(inventory, take(&root), strdup(""), out);
	return err ? error_set(error, err, "%s", strerror(-err)) : 0;
}

struct store_obj *inventory_open(struct store_obj *dir, struct store_obj *tree, const char *name)
{
	struct inventory *inventory = malloc(sizeof(*inventory));
	struct store_obj *root = NULL;
	struct error error;

	if (!inventory)
		return store_get(tree);
	*inventory = (struct inventory){
		.refs = 1,
		.ops = listed_ops,
		.dir = dir ? store_get(dir) : NULL,
		.tree = store_get(tree),
		.name = strdup(name),
		.data_lock = PTHREAD_MUTEX_INITIALIZER,
	};
	inventory->ops.traits = store_traits(tree);
	if (inventory->name && load(inventory, &root, &error))
		log_unused(name, error.text);
	inventory_put(inventory);
	return root ?: store_get(tree);
}
