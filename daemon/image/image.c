// SPDX-License-Identifier: Apache-2.0
/* Finding and opening what an image holds. */
#include "image/internal.h"

#include <bsd/sys/time.h>
#include <endian.h>
#include <errno.h>
#include <string.h>
#include <xxhash.h>

#include "image/data.h"

/* A directory that some thread is reading. */
struct reading {
	LIST_ENTRY(reading) link;
	const struct image_entry *dir;
};

struct image *image_new(struct stack *stack, size_t top, uint64_t serial, const int *fds)
{
	autofree struct image *image = malloc(sizeof(*image));

	if (!image || serial > IMAGE_MAX_SERIAL)
		return NULL;
	*image = (struct image){
		.stack = stack,
		.top = top,
		.serial = serial,
		.load_lock = PTHREAD_MUTEX_INITIALIZER,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.filled = PTHREAD_COND_INITIALIZER,
	};
	if (fds ? catalog_resume(&image->catalog, fds, stack->catalog_memory) :
		  catalog_init(&image->catalog, stack->catalog_dir, serial, stack->catalog_memory))
		return NULL;
	image->recent = top ? NULL : calloc(IMAGE_RECENT, sizeof(*image->recent));
	return take(&image);
}

void image_free(struct image *image)
{
	uint64_t first = image->serial << IMAGE_ID_SHIFT;

	if (image->stack->fb && !image->top)
		fusebpf_drop_nodes(image->stack->fb, first, first + (1ULL << IMAGE_ID_SHIFT) - 1);
	data_unload(image);
	merge_unload(image);
	catalog_destroy(&image->catalog);
	free(image->recent);
	free(image);
}

int image_view(struct stack *stack, size_t top, struct image **out)
{
	struct image *image;

	*out = NULL;
	if (top == stack->count)
		return 0;
	pthread_mutex_lock(&stack->lock);
	image = stack->views[top] ?: image_new(stack, top, ++*stack->serials, NULL);
	stack->views[top] = image;
	pthread_mutex_unlock(&stack->lock);
	if (!image)
		return -ENOMEM;

	*out = image;
	guard(&image->load_lock);
	return image->root ? 0 : merge_load(image);
}

const struct image_entry *image_root(const struct image *image)
{
	return image->root;
}

const struct image_entry *image_entry(const struct image *image, uint64_t id)
{
	if (id >> IMAGE_ID_SHIFT != image->serial)
		return NULL;
	return catalog_at(&image->catalog, id % (1ULL << IMAGE_ID_SHIFT) * CATALOG_ALIGN);
}

const char *image_string(const struct image *image, catalog_ref ref)
{
	return catalog_at(&image->catalog, ref);
}

const struct image_source *image_sources(const struct image *image, const struct image_entry *entry)
{
	return catalog_at(&image->catalog, entry->sources);
}

const struct image_child *image_children(const struct image *image, const struct image_entry *dir)
{
	return catalog_at(&image->catalog, dir->children);
}

const struct image_name *image_next_name(const struct image *image, const struct image_entry *entry,
					 const struct image_name *previous)
{
	catalog_ref ref = previous ? previous->next : entry->names;

	return ref ? catalog_at(&image->catalog, ref) : NULL;
}

const struct image_entry *image_parent(const struct image *image, const struct image_entry *dir)
{
	return dir->names ? image_entry(image, image_next_name(image, dir, NULL)->dir) : dir;
}

char *image_path(const struct image *image, const struct image_entry *entry)
{
	const struct image_name *name = image_next_name(image, entry, NULL), *at;
	size_t length = 0;
	char *path;

	for (at = name; at; at = image_next_name(image, image_entry(image, at->dir), NULL))
		length += strlen(image_string(image, at->text)) + 1;
	path = calloc(1, length + 1);
	for (at = name; path && at;
	     at = image_next_name(image, image_entry(image, at->dir), NULL)) {
		const char *text = image_string(image, at->text);

		for (size_t i = strlen(text); i--;)
			path[--length] = text[i];
		path[--length] = '/';
	}
	return path;
}

static bool is_being_read(struct image *image, const struct image_entry *dir)
{
	struct reading *reading;

	LIST_FOREACH(reading, &image->readings, link)
		if (reading->dir == dir)
			return true;
	return false;
}

/* One thread reads a directory while the others that want it wait. */
int image_fill(struct image *image, const struct image_entry *dir)
{
	struct image_entry *entry = (struct image_entry *)dir;
	struct reading reading = { .dir = dir };
	int err;

	if (dir->is_read)
		return 0;
	if (dir->damaged)
		return -EIO;
	if (!S_ISDIR(dir->attr.mode))
		return -ENOTDIR;

	guard(&image->lock);
	while (is_being_read(image, dir))
		pthread_cond_wait(&image->filled, &image->lock);
	if (dir->is_read)
		return 0;
	LIST_INSERT_HEAD(&image->readings, &reading, link);
	pthread_mutex_unlock(&image->lock);
	err = merge_dir(image, entry);
	pthread_mutex_lock(&image->lock);
	LIST_REMOVE(&reading, link);
	entry->is_read = !err;
	pthread_cond_broadcast(&image->filled);
	return err;
}

const struct image_child *image_child(const struct image *image, const struct image_entry *dir,
				      const char *name)
{
	uint64_t hash = store_name_hash(name);

	for (size_t low = 0, high = dir->child_count; low < high;) {
		size_t middle = (low + high) / 2;
		const struct image_child *child = &image_children(image, dir)[middle];
		int order =
			layer_compare(hash, name, child->hash, image_string(image, child->name));

		if (!order)
			return child;
		if (order < 0)
			high = middle;
		else
			low = middle + 1;
	}
	return NULL;
}

int image_find(struct image *image, const struct image_entry *dir, const char *name,
	       const struct image_entry **out)
{
	int err = dir ? image_fill(image, dir) : 0;
	const struct image_child *child = dir && !err ? image_child(image, dir, name) : NULL;

	*out = child ? image_entry(image, child->id) : NULL;
	return err;
}

int image_resolve(struct image *image, const struct image_entry *dir, const char *path,
		  const struct image_entry **out)
{
	autofree char *copy = NULL;
	int err = 0;

	if (*path != '/')
		return image_find(image, dir, path, out);
	copy = strdup(path + 1);
	if (!copy)
		return -ENOMEM;
	*out = image->root;
	for (char *rest = copy; rest && !err;) {
		dir = *out && S_ISDIR((*out)->attr.mode) ? *out : NULL;
		err = image_find(image, dir, strsep(&rest, "/"), out);
	}
	return err;
}

/*
 * After a client's death an MDS may raise a file's mtime to that of its last write to an OSD, and
 * leave its ctime. A write after that ctime is a change that the client never reported.
 */
static bool mtime_fits(const struct image *image, const struct image_entry *entry,
		       const struct marks *copy)
{
	const struct attr *attr = &entry->attr;

	if (timespeccmp(&attr->mtime, &copy->origin.mtime, <=))
		return timespeccmp(&attr->mtime, &copy->origin.mtime, ==);
	return timespeccmp(&attr->mtime, &attr->ctime, <) && copy->has_proof &&
	       copy->proof.identity && copy->proof.identity == image_identity(image, entry);
}

int image_find_origin(struct image *image, const struct marks *copy, mode_t mode,
		      const struct image_entry **out)
{
	int err = image_resolve(image, NULL, copy->origin.path, out);
	const struct attr *attr = !err && *out ? &(*out)->attr : NULL;

	if (attr && (((attr->mode ^ mode) & S_IFMT) || attr->size != copy->origin.size ||
		     !mtime_fits(image, *out, copy)))
		*out = NULL;
	return err;
}

uint64_t image_identity(const struct image *image, const struct image_entry *entry)
{
	uint64_t hash = 0;

	for (uint32_t i = 0; i < entry->source_count; i++) {
		uint64_t identity = htole64(image_sources(image, entry)[i].identity);

		if (!identity)
			return 0;
		hash = XXH3_64bits_withSeed(&identity, sizeof(identity), hash);
	}
	return hash;
}

size_t image_layer_count(const struct image *image)
{
	return image->stack->count;
}

int image_load_attr(struct image *image, const struct image_entry *entry)
{
	if (entry->damaged)
		return -EIO;
	return image_attr_is_loaded(entry) ? 0 : image_fill(image, entry);
}

/* The link count of a merged directory is in no layer, so the directory has to be read. */
bool image_attr_is_loaded(const struct image_entry *entry)
{
	return !entry->damaged &&
	       (!S_ISDIR(entry->attr.mode) || entry->source_count == 1 || entry->is_read);
}

int image_open_source(struct image *image, const struct image_source *source,
		      struct store_obj **out)
{
	return store_walk(image->stack->lowers[source->layer]->tree,
			  image_string(image, source->path), out);
}

int image_open(struct image *image, const struct image_entry *entry, struct store_obj **out)
{
	return image_open_source(image, catalog_at(&image->catalog, entry->attr_source), out);
}
