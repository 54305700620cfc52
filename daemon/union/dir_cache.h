/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What the upper layer holds in a directory that is being listed. It is read once and then follows
 * each change, so a reader that keeps starting over does not pay for the whole directory each time.
 */
#ifndef UNION_DIR_CACHE_H
#define UNION_DIR_CACHE_H

#include <bsd/sys/tree.h>

#include "union/node.h"

/* A name that the upper layer shows. */
struct cached_name {
	RB_ENTRY(cached_name) link;
	const char *text;
	uint64_t hash;
	bool is_inspected; /* until then the rest is not known, and it may be a whiteout */
	uint64_t upper_ino;
	uint64_t ino; /* as users see it, unless its node says otherwise */
	mode_t type;
};

#define autoput_dir_cache cleanup(dir_cache_put)

void dir_caches_free(struct dir_caches *caches);

/*
 * Under tree_lock, for a directory that has a copy, and whose part in the image has been read. The
 * cache is up to date, and locked until dir_cache_put(), which must be called whatever the result.
 */
int dir_cache_get(struct node *dir, struct dir_cache **out);
void dir_cache_put(struct dir_cache **cache);
/* Its reader has come to the end, so it is kept only if reading it again would cost much more. */
void dir_cache_finish(struct dir_cache *cache);
/* Under tree_lock: what the upper layer has at @name may differ by the time that is released. */
void dir_cache_note_change(struct node *dir, const char *name);

/*
 * In the order of the hashes: the first name past the hash @offset, and the one after @name. They
 * are inspected, or NULL at the end.
 */
int dir_cache_seek(struct dir_cache *cache, uint64_t offset, struct cached_name **out);
int dir_cache_next(struct dir_cache *cache, struct cached_name **name);
/* Of the image's names in that directory, the first from @index on that the upper layer leaves. */
uint32_t dir_cache_skip_covered(struct dir_cache *cache, uint32_t index);

#endif
