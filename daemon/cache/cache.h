/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The contents of lower layers, shared by all of a tenant's mounts. A remote file is fetched by
 * blocks into a cache file; a local file is its own. What is read is offered to the fast path.
 */
#ifndef CACHE_CACHE_H
#define CACHE_CACHE_H

#include "fusebpf.h"
#include "store/store.h"

struct cache;
/* The files of one layer, for as long as that layer is known not to change. */
struct cache_space;

struct cache_source {
	struct cache_space *space;
	const char *path;
	uint64_t object; /* unique within the layer */
	uint64_t size;
};

/* @dir_fd, an empty directory or -1, and @fb, which may be NULL, must outlive the cache. */
int cache_new(int dir_fd, uint64_t limit, struct fusebpf *fb, struct cache **out);
void cache_free(struct cache *cache);

int cache_space_new(struct cache *cache, struct store_obj *root, struct cache_space **out);
/* Nothing may be reading from it. */
void cache_space_free(struct cache_space *space);

struct fusebpf_data_id cache_data_id(const struct cache_space *space, uint64_t object);
/* Short only at the end of the file. */
ssize_t cache_read(const struct cache_source *source, void *buffer, size_t size, uint64_t offset);

#endif
