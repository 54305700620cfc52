/* SPDX-License-Identifier: Apache-2.0 */
/*
 * An image is the merged view of a stack of lower layers, shared by every mount of that stack.
 * It is read one directory at a time, on demand, and what has been read never changes. An entry's
 * id is its node id in all of those mounts, and is never given to anything else.
 */
#ifndef IMAGE_IMAGE_H
#define IMAGE_IMAGE_H

#include <stdatomic.h>

#include "image/catalog.h"
#include "layer/layer.h"

struct image;

struct image_entry {
	uint64_t id;
	struct attr attr; /* as users see it, once image_load_attr() has succeeded */
	uint64_t xattr_filter;
	_Atomic catalog_ref names; /* the first struct image_name; none for the root */
	catalog_ref sources; /* where it is stored, topmost first */
	/* The source with its attributes. For an implied directory that is a lower one. */
	catalog_ref attr_source;
	uint32_t source_count;
	uint16_t depth; /* of a directory */
	bool linked; /* it may have other names */
	bool damaged;
	bool data_lost; /* even its last source borrows */
	bool partial; /* one of its sources is */
	atomic_bool is_read; /* of a directory */
	_Atomic uint8_t format; /* of a file; see backing.c */
	_Atomic uint32_t noted_at; /* of a file: image.notes at its last recorded use */
	catalog_ref previous_linked; /* a list of those that are @linked */
	catalog_ref children;
	uint32_t child_count;
	uint32_t subdirs;
	_Atomic uint32_t misses, published_children; /* of a directory; see siblings.c */
};

struct image_name {
	uint64_t dir;
	catalog_ref text;
	_Atomic catalog_ref next;
};

struct image_child {
	uint64_t hash;
	catalog_ref name;
	uint64_t id;
};

/* The offsets in a listing after its first two names. The others are the names' hashes. */
enum {
	AFTER_DOT = 1,
	AFTER_DOTDOT
};

/* An id leaves the top bit clear, which the union sets in its private ids. */
static inline bool image_is_id(uint64_t id)
{
	return id > 1 && !(id >> 63);
}

const struct image_entry *image_root(const struct image *image);
/* NULL if @id is not from this image. */
const struct image_entry *image_entry(const struct image *image, uint64_t id);
const char *image_string(const struct image *image, catalog_ref ref);
/* The names seen so far: the first if @previous is NULL, and NULL after the last. */
const struct image_name *image_next_name(const struct image *image, const struct image_entry *entry,
					 const struct image_name *previous);
/* The root is its own. */
const struct image_entry *image_parent(const struct image *image, const struct image_entry *dir);
/* From the root, with a leading slash, by the first names. The caller frees it. */
char *image_path(const struct image *image, const struct image_entry *entry);

/* Read the directory, which sets its children and counts. They are in the order of their hashes. */
int image_fill(struct image *image, const struct image_entry *dir);
const struct image_child *image_children(const struct image *image, const struct image_entry *dir);

/* In a directory that has been read. NULL if it lacks @name. */
const struct image_child *image_child(const struct image *image, const struct image_entry *dir,
				      const char *name);

/* In these three a missing entry is no error: @out becomes NULL. @dir may be NULL too. */
int image_find(struct image *image, const struct image_entry *dir, const char *name,
	       const struct image_entry **out);
/* @path is as in a redirect: one name in @dir, or absolute. */
int image_resolve(struct image *image, const struct image_entry *dir, const char *path,
		  const struct image_entry **out);
/* Only if the entry still is as the marks of its @copy describe it, and of the type in @mode. */
int image_find_origin(struct image *image, const struct marks *copy, mode_t mode,
		      const struct image_entry **out);
/* A hash of the inodes that make up a file, as in struct proof. */
uint64_t image_identity(const struct image *image, const struct image_entry *entry);
size_t image_layer_count(const struct image *image);
/* Complete the entry's attributes. -EIO: its markers are damaged. */
int image_load_attr(struct image *image, const struct image_entry *entry);
bool image_attr_is_loaded(const struct image_entry *entry);

/* The object that has the entry's attributes. */
int image_open(struct image *image, const struct image_entry *entry, struct store_obj **out);

#endif
