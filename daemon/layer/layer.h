/* SPDX-License-Identifier: Apache-2.0 */
/* Reading one layer, upper or lower, with its markers understood. */
#ifndef LAYER_LAYER_H
#define LAYER_LAYER_H

#include "base/error.h"
#include "layer/marker.h"
#include "store/names.h"
#include "store/store.h"

/* Inode numbers within a layer fit in this many bits. */
#define LAYER_INO_BITS 53
/* The bit that marks those which a staged store has given. The rest of them count from 1. */
#define LAYER_INO_STAGED (1ULL << 51)
/* What stands in for a user's 0:0 device, which would be a whiteout. */
#define ZERO_DEVICE_STAND_IN 1

struct layer {
	struct store_obj *root;
	uint64_t dev, ino; /* of the root */
	bool native; /* written by tenantfs, so without markers in names */
	bool has_log; /* its version is FORMAT_WITH_LOG, so only a staged store can read it */
	const char *prefix; /* of its xattr markers */
	/* Of a local upper layer whose objects may have stored numbers. Otherwise both are 0. */
	uint64_t number_key, next_number;
};

struct marks {
	bool whiteout;
	bool opaque;
	bool implied; /* a directory whose attributes are those of the one below, if there is one */
	bool metacopy;
	bool partial; /* a metacopy that has some bytes of its own */
	bool zero_device;
	bool damaged;
	bool unsized; /* its size is its origin's, whatever is stored */
	bool holds_mtime; /* @mtime overrides the stored one */
	struct timespec mtime;
	uint64_t borrowed; /* of a metacopy: how long the file below must be */
	char *redirect;
	char *origin_text; /* if not NULL, @origin is set */
	struct origin origin;
	bool has_proof;
	struct proof proof; /* of that origin */
	uint32_t lower_links; /* of an indexed file: its names that only lower layers have */
	uint64_t number; /* its stored inode number in such a layer, or 0 */
	uint64_t xattr_filter; /* of the xattrs that users see */
	uint64_t identity; /* of this object, for the proofs of its copies, or 0 */
};

#define automarks cleanup(marks_free)

struct layer_entry {
	char *name; /* as users see it */
	uint64_t hash;
	struct attr attr;
	struct marks marks;
};

/* In the order of layer_compare(), each name once. */
struct layer_listing {
	struct layer_entry *entries;
	size_t count;
	bool opaque; /* by a marker among its names */
};

#define autolisting cleanup(layer_listing_free)

/* Identify the layer. It borrows @root. */
int layer_init(struct layer *layer, struct store_obj *root);
/* Find out its format. The error does not name the layer. */
int layer_read_format(struct layer *layer, struct error *error);
bool layer_equal(const struct layer *a, const struct layer *b);

/* Unique within the layer. Users see the numbers of number.h. */
uint64_t layer_ino(const struct layer *layer, const struct attr *attr);
/* Read the markers of @obj, and turn its stored @attr into what the layer means by it. */
int layer_inspect(const struct layer *layer, struct store_obj *obj, struct attr *attr,
		  struct marks *marks);
void marks_free(struct marks *marks);
/* The st_blocks to show for a metacopy whose bytes come from a file with @below of them. */
uint64_t layer_shown_blocks(const struct attr *attr, bool partial, uint64_t below);

int layer_list(const struct layer *layer, struct store_obj *dir, struct layer_listing *listing);
/* Empty if the layer has no index of hard links. */
int layer_list_index(const struct layer *layer, struct layer_listing *listing);
bool layer_listing_has(const struct layer_listing *listing, const char *name);
void layer_listing_free(struct layer_listing *listing);

/* Names are in the order of store_name_hash(), which is also their offset for readdir. */
int layer_compare(uint64_t hash_a, const char *a, uint64_t hash_b, const char *b);

/* Like store_load_xattr(). */
ssize_t layer_get_mark(const struct layer *layer, struct store_obj *obj, const char *key,
		       char **value);
int layer_set_mark(const struct layer *layer, struct store_obj *obj, const char *key,
		   const char *value);
int layer_set_number(const struct layer *layer, struct store_obj *obj, const char *key,
		     uint32_t number);
/* It is no error if there is none. */
int layer_clear_mark(const struct layer *layer, struct store_obj *obj, const char *key);
int layer_make_whiteout(struct store_obj *dir, const char *name);

struct mark_name {
	char text[XATTR_NAME_MAX + 1];
};

struct mark_name layer_mark_name(const struct layer *layer, const char *key);

#endif
