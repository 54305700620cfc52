/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What the files of cache/ share.
 *
 * A cache file only ever gains blocks, and is evicted whole by unlinking it, so the kernel may go
 * on reading one that it was given. Within the cache, -ENOBUFS means that there is no room and
 * -ENOMEDIUM that a cache file has failed. A read then falls back on the store.
 *
 * Lock order: content.create_lock > cache.lock > the locks of libfusebpf.
 */
#ifndef CACHE_INTERNAL_H
#define CACHE_INTERNAL_H

#include <sys/param.h>
#include <sys/queue.h>

#include "base/table.h"
#include "cache/cache.h"

#define BLOCK ((uint64_t)FUSEBPF_BLOCK_SIZE)
#define PAGE 4096
#define FETCHERS 4
#define IDLE_FILES 7

/* Blocks, from @first up to but not including @end. */
struct span {
	uint64_t first, end;
};

static inline struct span span_of(uint64_t offset, uint64_t length)
{
	return (struct span){ offset / BLOCK, howmany(offset + length, BLOCK) };
}

enum {
	BLOCK_MISSING,
	BLOCK_FETCHING,
	BLOCK_PENDING, /* in the cache file, but the disk has not taken it; see writeback.c */
	BLOCK_PRESENT
};

/* Fetched bytes, and the descriptor through which they went into their cache file. */
struct written_run {
	int fd;
	char *bytes;
	uint64_t offset;
	size_t size;
};

struct file_name {
	char text[20];
};

/* A space that has found a content to be its file, and may have published it. */
struct publisher {
	uint64_t space;
	uint64_t last_use; /* as the fast path last reported it */
};

/* One remote file. Fields that are not tagged never change. */
struct content {
	struct table_link link; /* cache.lock */
	TAILQ_ENTRY(content) age; /* cache.lock */
	struct cache *cache;
	uint64_t dev, realm, object, size, stamp;
	struct file_name name;

	pthread_mutex_t create_lock;
	bool created; /* create_lock */
	struct timespec written; /* cache.lock; the ctime of its cache file */

	struct publisher *publishers; /* cache.lock */
	size_t publisher_count; /* cache.lock */
	unsigned int users, pins; /* cache.lock */
	bool broken; /* cache.lock; it goes with its last user */
	bool evicted; /* cache.lock; only pins hold it */
	bool was_pinned; /* cache.lock; so it may be mapped */
	struct timespec in_use_until; /* cache.lock; it was found mapped, and is not asked again */
	bool recent; /* cache.lock; used since the last cache_reclaim() */
	uint64_t bytes; /* cache.lock; charged against the limit */

	/* cache.lock. While this has a path, the content is in cache.readahead, as one user. */
	struct cache_source ahead_source;
	struct span ahead;
	TAILQ_ENTRY(content) turn;

	pthread_cond_t arrived;
	uint64_t missing; /* cache.lock; blocks that are not present */
	uint8_t blocks[]; /* cache.lock; BLOCK_* */
};

struct cache_space {
	struct table_link link; /* cache.lock; the key is its id */
	struct cache *cache;
	struct store_obj *root;
	uint64_t dev, realm;
	bool backs;
	unsigned int fetchers; /* cache.lock; those reading from it, and its pending runs */
	pthread_mutex_t view_lock;
	struct store_obj *view; /* view_lock; of a local layer, once a file has been pinned */
};

struct idle_file {
	const struct cache_space *space;
	uint64_t object;
	struct store_file *file; /* NULL if there is none */
};

TAILQ_HEAD(content_list, content);

struct cache {
	struct cache_setup setup;
	bool backs, in_memory;
	_Atomic uint64_t limit;
	pthread_mutex_t recreate_lock;

	pthread_mutex_t lock;
	struct table spaces, contents; /* lock */
	struct content_list by_age; /* lock; least recently used first */
	uint64_t bytes, evictions, serial; /* lock */
	uint64_t next_scan; /* lock; in evictions */
	struct file_name *unlink_queue; /* lock; files that are still to be unlinked */
	size_t unlink_count; /* lock */
	struct idle_file idle_files[IDLE_FILES]; /* lock */

	TAILQ_HEAD(, pending_run) pending; /* lock; oldest first */
	uint64_t pending_runs, pending_bytes, pending_serial; /* lock */

	struct content_list readahead; /* lock; for the fetchers */
	pthread_cond_t work, fetcher_left;
	pthread_t fetchers[FETCHERS]; /* lock */
	unsigned int fetcher_count; /* lock */
	bool closing; /* lock */
};

/* content.c. NULL: the file is not to be cached now, or without @create it is not cached. */
struct content *content_get(const struct cache_source *source, bool create);
/* @err is what using it gave. */
void content_put(struct content *content, int err);
/* Under cache.lock. Afterwards call files_unlink_queued(). */
void content_put_locked(struct content *content);
/* Under cache.lock. */
void content_set_present(struct content *content, struct span span);
/* Make room for @bytes more of @content, within the limit. */
bool content_charge(struct content *content, uint64_t bytes);
/* Try to free @bytes. False if there was nothing to evict. */
bool content_evict_some(struct cache *cache, uint64_t bytes);
/* Under cache.lock. Drop what no other space could find. */
void content_forget_space(struct cache_space *space);

/* files.c. These two return a descriptor. */
int files_open_for_writing(struct content *content);
int files_open(const struct content *content);
/* Whether anybody else has removed or changed the file. Under cache.lock, with no writer. */
bool files_was_modified(const struct content *content);
/* Whether anybody has the file open or mapped. The daemon's own backing files count. */
bool files_is_in_use(const struct content *content);
/* Under cache.lock. */
void files_queue_unlink(struct cache *cache, struct file_name name);
/* Unlink the files that are in the queue. */
void files_unlink_queued(struct cache *cache);
void files_drop_pages(struct cache *cache, const struct file_name *names, size_t count,
		      bool (*is_enough)(void *context), void *context);

/* fetch.c. Returns once the blocks are pending or present. */
int fetch_span(struct content *content, const struct cache_source *source, struct span span);
/* A reader wants @span. If it is reading in order, start on what it will want next. */
void fetch_ahead(struct content *content, const struct cache_source *source, struct span span);
/* End all fetching from the space. */
void fetch_cancel(struct cache_space *space);
/* Under cache.lock. False if there are no fetchers, and none can be started. */
bool fetch_start(struct cache *cache);
void fetch_stop(struct cache *cache);
int fetch_exactly(struct store_file *file, void *buffer, size_t size, uint64_t offset);

/*
 * writeback.c. These two under cache.lock, which they may let go of. The first makes fetched blocks
 * pending, and takes the descriptor and the bytes. The second is false if it had no work.
 */
int writeback_add(struct content *content, const struct cache_source *source,
		  struct written_run *written);
bool writeback_finish_one(struct cache *cache);
/* Wait for the blocks that are pending now, of @content or with NULL of all. False if none were. */
bool writeback_await(struct cache *cache, const struct content *content);
/* After a read from the cache file, put right what it got of pending blocks. */
int writeback_correct(struct content *content, char *buffer, size_t size, uint64_t offset);

/* idle_files.c. As cache_open_source(), but it may reuse a file that the next has taken. */
int idle_files_open(const struct cache_source *source, struct store_file **out);
void idle_files_keep(const struct cache_source *source, struct store_file **file);
void idle_files_close(struct cache_space *space);

/* cache.c. Offer the blocks to the fast path, if all of them are present. */
int cache_publish(struct content *content, const struct cache_source *source, struct span span);

#endif
