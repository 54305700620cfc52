/* SPDX-License-Identifier: Apache-2.0 */
/* What the files of image/ share. */
#ifndef IMAGE_INTERNAL_H
#define IMAGE_INTERNAL_H

#include <sys/queue.h>

#include "base/table.h"
#include "cache/cache.h"
#include "host/idmap.h"
#include "image/image.h"

/* An id is the image's serial number above the entry's place in the catalog. */
#define IMAGE_ID_SHIFT (CATALOG_BITS - 3)
#define IMAGE_MAX_SERIAL ((1ULL << (62 - IMAGE_ID_SHIFT)) - 1)

struct lower {
	LIST_ENTRY(lower) link; /* image_table.lock; while it has users */
	unsigned int users; /* image_table.lock; images that have users */
	unsigned int refs; /* image_table.lock; images */
	struct layer layer;
	struct store_obj *tree; /* load_lock; the root to read from, set with @claim */
	bool names_inventory; /* likewise; if it is refused, a predecessor may have used it */
	struct cache_space *space;
	pthread_mutex_t load_lock;
	struct layer_listing index; /* load_lock; of hard links */
	struct claim *_Atomic claim; /* load_lock; set once it is loaded */
};

/* The layers of an image, topmost first. */
struct stack {
	struct fusebpf *fb; /* may be NULL */
	struct idmap *ids; /* of all of its mounts, for what is published; may be NULL */
	int catalog_dir;
	uint64_t catalog_memory;
	_Atomic uint64_t *serials;
	uint64_t base_proof; /* struct proof's hash of the image below the top layer, or 0 */
	size_t count;
	struct lower **lowers;
	pthread_mutex_t lock;
	/* lock. views[i] merges the layers from i down. Those past 0 exist to resolve redirects. */
	struct image **views;
};

struct image_source {
	catalog_ref path;
	uint64_t ino;
	uint64_t size;
	uint64_t stamp; /* for the cache */
	uint64_t identity; /* as in struct marks */
	uint32_t layer; /* in the stack */
	bool borrows; /* from the next source */
	bool partial; /* ... but not all of its bytes */
};

struct image {
	struct stack *stack;
	size_t top; /* its first layer in the stack */
	uint64_t serial;
	pthread_mutex_t load_lock; /* taken from higher views to lower ones */
	const struct image_entry *root; /* load_lock; set once it is loaded */
	struct table aliases; /* by inode_key(); fixed once it is loaded */
	pthread_mutex_t lock; /* never held across I/O on a layer */
	pthread_cond_t filled;
	LIST_HEAD(, reading) readings; /* lock */
	struct catalog catalog; /* lock, for adding */
	struct table links; /* lock; by inode_key() */
	struct table chains; /* lock; by id */
	_Atomic uint64_t *recent; /* a ring of IMAGE_RECENT ids, in the top view alone */
	_Atomic uint32_t notes; /* how many have gone into it */
};

/* The stack's view from layer @top down, loaded. NULL if there is no such layer. */
int image_view(struct stack *stack, size_t top, struct image **out);
/* A view that is not loaded yet. @fds are those of a predecessor's catalog, or NULL. */
struct image *image_new(struct stack *stack, size_t top, uint64_t serial, const int *fds);
void image_free(struct image *image);
const struct image_source *image_sources(const struct image *image,
					 const struct image_entry *entry);
int image_open_source(struct image *image, const struct image_source *source,
		      struct store_obj **out);

/* data.c. Returns the source that has the byte at @offset, and lowers @end to where that stops. */
int data_locate(struct image *image, const struct image_entry *entry, uint64_t offset,
		uint64_t *end);
struct cache_source data_source(const struct image *image, const struct image_entry *entry,
				uint32_t index);
/* The one with a file's bytes, unless it is partial. */
struct cache_source data_last_source(const struct image *image, const struct image_entry *entry);
/* The file has been opened or read, so mounts may have pages of it. */
void data_note_use(struct image *image, const struct image_entry *entry);
void data_unload(struct image *image);

/* merge.c */
int merge_load(struct image *image);
int merge_dir(struct image *image, struct image_entry *dir);
void merge_unload(struct image *image);

#endif
