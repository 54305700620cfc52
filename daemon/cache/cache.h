/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The contents of lower layers, shared by all of a tenant's mounts. A remote file is fetched by
 * blocks into a cache file, which outlasts its mounts; a local file is its own. What is read is
 * offered to the fast path.
 */
#ifndef CACHE_CACHE_H
#define CACHE_CACHE_H

#include "fusebpf.h"
#include "store/store.h"

struct cache;
/* The files of one layer, for as long as that layer is known not to change. */
struct cache_space;
/* Keeps a whole file from being evicted. */
struct cache_pin;

struct cache_source {
	struct cache_space *space;
	const char *path;
	uint64_t object; /* unique within the layer */
	uint64_t size;
	uint64_t stamp; /* cache_stamp() of the file, as it was listed */
	bool may_be_stale; /* the listing was perhaps an inventory's, which can miss a change */
};

struct cache_setup {
	const char *path;
	int dir_fd; /* that directory, empty and locked, or -1 */
	uint64_t limit;
	struct fusebpf *fb; /* may be NULL */
	uint64_t first_id; /* above those of a predecessor's spaces */
};

struct cache_usage {
	uint64_t bytes, files, limit;
	uint64_t evictions;
};

/* What @setup refers to must outlive the cache. */
int cache_new(const struct cache_setup *setup, struct cache **out);
/* It has no spaces. */
void cache_free(struct cache *cache);
/* Remove all files from the directory but those that this cache has made. */
void cache_remove_leftovers(struct cache *cache);
struct cache_usage cache_usage(struct cache *cache);
/* Evict down to @limit, as far as files are not in use. On tmpfs it is also at most @memory. */
void cache_set_limit(struct cache *cache, uint64_t limit, uint64_t memory);
/* Whether the kernel takes its files as backing files. */
bool cache_can_back(const struct cache *cache);
/*
 * Free the memory of the files that have not been used since the last call, coldest first, until
 * @is_enough says so.
 */
void cache_reclaim(struct cache *cache, bool (*is_enough)(void *context), void *context);

/* @dev is that of @root. @id is 0, or that of a predecessor's space for the same layer. */
int cache_space_new(struct cache *cache, struct store_obj *root, uint64_t dev, uint64_t id,
		    struct cache_space **out);
uint64_t cache_space_id(const struct cache_space *space);
/*
 * Before its first use. It borrows @root, through which it reads from then on. Unlike the call
 * above, this one may wait for the layer's filesystem.
 *
 * Spaces share a file's bytes only if they have the same @realm. It is 0 where the store itself
 * says which file is which, and otherwise names the layer whose word is taken for that.
 */
void cache_space_start(struct cache_space *space, struct store_obj *root, uint64_t realm);
/* Nothing may be reading from it. */
void cache_space_free(struct cache_space *space);

/* Differs once a file may have other bytes. */
uint64_t cache_stamp(const struct attr *attr);
/* Open the file in its layer, past the cache. -EIO: it is not the file that was listed. */
int cache_open_source(const struct cache_source *source, struct store_file **out);
struct fusebpf_data_id cache_data_id(const struct cache_source *source);
/* Whether these bytes, once cached, can be a backing file. It never changes. */
bool cache_backs(const struct cache_source *source);
/* Whether the limit now has room for the whole file. */
bool cache_fits(const struct cache_source *source);
/* Whether it is remote, and small enough that a single pass over it may as well fill the cache. */
bool cache_is_worth_filling(const struct cache_source *source);
/* The room that the whole file takes. */
uint64_t cache_cost(const struct cache_source *source);

/* Short only at the end of the file. */
ssize_t cache_read(const struct cache_source *source, void *buffer, size_t size, uint64_t offset);
/* The file's first @size bytes, with zeros past its end. Of a local file they count as no read. */
int cache_peek(const struct cache_source *source, void *buffer, size_t size);
/* Make later reads of the range hits. -ENOBUFS: there is no room. */
int cache_load(const struct cache_source *source, uint64_t offset, uint64_t length);
/* Offer the fast path all of the file. It fetches what is missing, if that is at most @most bytes. */
void cache_publish_whole(const struct cache_source *source, uint64_t most);
/* Offer the fast path a file of a local layer, without waiting for its bytes. It ignores others. */
void cache_publish_local(const struct cache_source *source);
/* Mark the file as in use, where its reads will not show. */
void cache_touch(const struct cache_source *source);
/* Returns a read-only descriptor of the whole file. -ENODATA: it is not whole. */
int cache_pin(const struct cache_source *source, struct cache_pin **pin);
/* @pin may be NULL, as it is for a local file. */
void cache_unpin(struct cache_pin *pin);

#endif
