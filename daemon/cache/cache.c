// SPDX-License-Identifier: Apache-2.0
/*
 * A cache file only ever gains blocks, and is evicted whole by unlinking it, so the kernel may go
 * on reading one that it was given. Any trouble with a cache file falls back on the store.
 *
 * Lock order: content.fetch_lock > cache.lock.
 */
#include "cache/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/queue.h>

#include "base/table.h"

#define BLOCK ((uint64_t)FUSEBPF_BLOCK_SIZE)
#define PAGE 4096

struct content {
	struct table_link link; /* cache.lock */
	TAILQ_ENTRY(content) age; /* cache.lock */
	struct cache_space *space;
	uint64_t size;
	char name[20];
	pthread_mutex_t fetch_lock; /* so that each block is fetched once */
	bool created; /* fetch_lock */
	bool broken; /* cache.lock */
	unsigned int users; /* cache.lock */
	uint64_t bytes; /* cache.lock; charged against the limit */
	uint64_t missing; /* cache.lock; blocks */
	uint8_t present[]; /* cache.lock; a bit for each block */
};

struct cache_space {
	struct cache *cache;
	struct store_obj *root;
	uint64_t id;
	struct table contents; /* cache.lock */
};

struct cache {
	int dir_fd;
	uint64_t limit;
	struct fusebpf *fb;
	pthread_mutex_t lock;
	TAILQ_HEAD(, content) by_age; /* lock; least recently used first */
	uint64_t bytes; /* lock */
	uint64_t serial; /* lock */
};

/* Blocks, from @first up to but not including @end. */
struct span {
	uint64_t first, end;
};

int cache_new(int dir_fd, uint64_t limit, struct fusebpf *fb, struct cache **out)
{
	struct cache *cache = malloc(sizeof(*cache));

	if (!cache)
		return -ENOMEM;
	*cache = (struct cache){ dir_fd, dir_fd < 0 ? 0 : limit, fb,
				 .lock = PTHREAD_MUTEX_INITIALIZER };
	TAILQ_INIT(&cache->by_age);
	*out = cache;
	return 0;
}

void cache_free(struct cache *cache)
{
	free(cache);
}

int cache_space_new(struct cache *cache, struct store_obj *root, struct cache_space **out)
{
	struct cache_space *space = malloc(sizeof(*space));

	if (!space)
		return -ENOMEM;
	guard(&cache->lock);
	*space = (struct cache_space){ cache, root, .id = ++cache->serial };
	*out = space;
	return 0;
}

struct fusebpf_data_id cache_data_id(const struct cache_space *space, uint64_t object)
{
	return (struct fusebpf_data_id){ space->id, object };
}

static void content_free(struct table_link *link, void *context)
{
	struct content *content = container_of(link, struct content, link);
	struct cache *cache = context;

	TAILQ_REMOVE(&cache->by_age, content, age);
	cache->bytes -= content->bytes;
	unlinkat(cache->dir_fd, content->name, 0);
	free(content);
}

void cache_space_free(struct cache_space *space)
{
	struct cache *cache = space->cache;

	if (cache->fb)
		fusebpf_drop_space(cache->fb, space->id);
	guard(&cache->lock);
	table_clear(&space->contents, content_free, cache);
	free(space);
}

/* Under cache.lock, so that no successor publishes its own file while this one's is in the maps. */
static void content_evict(struct content *content)
{
	struct cache *cache = content->space->cache;

	if (cache->fb)
		fusebpf_drop_data(cache->fb, cache_data_id(content->space, content->link.key));
	table_remove(&content->space->contents, &content->link);
	content_free(&content->link, cache);
}

static struct content *content_get(const struct cache_source *source)
{
	struct cache *cache = source->space->cache;
	uint64_t blocks = howmany(source->size, BLOCK);
	struct content *content;
	struct table_link *link;

	guard(&cache->lock);
	link = table_find(&source->space->contents, source->object);
	if (link) {
		content = container_of(link, struct content, link);
		/* Two images have listed the file with different sizes, so it changed in use. */
		if (content->size != source->size)
			return NULL;
		TAILQ_REMOVE(&cache->by_age, content, age);
	} else {
		content = calloc(1, sizeof(*content) + howmany(blocks, NBBY));
		if (!content)
			return NULL;
		content->space = source->space;
		content->size = source->size;
		content->missing = blocks;
		snprintf(content->name, sizeof(content->name), "%jx", (uintmax_t)++cache->serial);
		pthread_mutex_init(&content->fetch_lock, NULL);
		table_add(&source->space->contents, &content->link, source->object);
	}
	TAILQ_INSERT_TAIL(&cache->by_age, content, age);
	content->users++;
	return content;
}

static void content_put(struct content *content, bool broken)
{
	guard(&content->space->cache->lock);
	content->broken |= broken;
	if (!--content->users && (content->broken || !content->bytes))
		content_evict(content);
}

/* Make room for @bytes more of @content. */
static bool content_charge(struct content *content, uint64_t bytes)
{
	struct cache *cache = content->space->cache;
	struct content *victim, *next;

	guard(&cache->lock);
	if (content->bytes + bytes > cache->limit)
		return false;
	for (victim = TAILQ_FIRST(&cache->by_age); victim && cache->bytes + bytes > cache->limit;
	     victim = next) {
		next = TAILQ_NEXT(victim, age);
		if (!victim->users)
			content_evict(victim);
	}
	if (cache->bytes + bytes > cache->limit)
		return false;
	cache->bytes += bytes;
	content->bytes += bytes;
	return true;
}

/* The first run of missing blocks in @span, which is empty if there is none. */
static struct span content_gap(struct content *content, struct span span)
{
	struct span gap = span;

	guard(&content->space->cache->lock);
	while (gap.first < span.end && isset(content->present, gap.first))
		gap.first++;
	for (gap.end = gap.first; gap.end < span.end && isclr(content->present, gap.end);)
		gap.end++;
	return gap;
}

static void content_mark(struct content *content, struct span span)
{
	guard(&content->space->cache->lock);
	for (uint64_t block = span.first; block < span.end; block++)
		setbit(content->present, block);
	content->missing -= span.end - span.first;
}

static bool content_is_whole(struct content *content)
{
	guard(&content->space->cache->lock);
	return !content->missing;
}

static int open_source(const struct cache_source *source, struct store_file **file)
{
	autoput struct store_obj *obj = NULL;

	return store_walk(source->space->root, source->path, &obj) ?: store_open(obj, false, file);
}

/* A file that is shorter than it was listed has changed under its mount. */
static int read_exactly(struct store_file *file, void *buffer, size_t size, uint64_t offset)
{
	ssize_t done = store_read(file, buffer, size, offset);

	return done < 0 ? (int)done : (size_t)done == size ? 0 : -EIO;
}

/* -ENOBUFS: there is no room. -ENOMEDIUM: the cache file has failed. */
static int fetch_gap(struct content *content, const struct cache_source *source, struct span gap)
{
	uint64_t offset = gap.first * BLOCK;
	size_t size = MIN(gap.end * BLOCK, source->size) - offset;
	autoclose_file struct store_file *file = NULL;
	autofree char *buffer = malloc(size);
	autoclose int fd = -1;
	int err;

	if (!buffer || !content_charge(content, roundup(size, PAGE)))
		return -ENOBUFS;
	/* Made only once: a file that was wiped must not come back with holes for its blocks. */
	fd = openat(content->space->cache->dir_fd, content->name,
		    O_WRONLY | O_CLOEXEC | (content->created ? 0 : O_CREAT | O_EXCL), 0600);
	if (fd < 0)
		return -ENOMEDIUM;
	content->created = true;
	err = open_source(source, &file) ?: read_exactly(file, buffer, size, offset);
	if (err)
		return err;
	if (pwrite(fd, buffer, size, (off_t)offset) != (ssize_t)size)
		return -ENOMEDIUM;
	content_mark(content, gap);
	return 0;
}

static int fetch(struct content *content, const struct cache_source *source, struct span span)
{
	struct span gap = content_gap(content, span);
	int err = 0;

	if (gap.first == gap.end)
		return 0;
	guard(&content->fetch_lock);
	for (;;) {
		gap = content_gap(content, span);
		if (err || gap.first == gap.end)
			return err;
		err = fetch_gap(content, source, gap);
	}
}

/* Offer @fd, which holds @length bytes of the file from @offset on, to the fast path. */
static void publish(const struct cache_source *source, int fd, uint64_t offset, uint64_t length)
{
	struct fusebpf_data_id id = cache_data_id(source->space, source->object);
	struct fusebpf *fb = source->space->cache->fb;
	char bytes[FUSEBPF_INLINE_MAX];

	if (!fb)
		return;
	if (source->size <= sizeof(bytes) &&
	    pread(fd, bytes, source->size, 0) == (ssize_t)source->size &&
	    !fusebpf_publish_bytes(fb, id, bytes, source->size))
		return;
	fusebpf_publish_file(fb, id, fd, offset, length);
}

static int read_cached(struct content *content, const struct cache_source *source, void *buffer,
		       size_t size, uint64_t offset)
{
	struct span span = { offset / BLOCK, howmany(offset + size, BLOCK) };
	autoclose int fd = -1;
	int err = fetch(content, source, span);

	if (err)
		return err;
	fd = openat(content->space->cache->dir_fd, content->name, O_RDONLY | O_NOATIME | O_CLOEXEC);
	if (fd < 0 || pread(fd, buffer, size, (off_t)offset) != (ssize_t)size)
		return -ENOMEDIUM;
	if (content_is_whole(content))
		publish(source, fd, 0, UINT64_MAX);
	else
		publish(source, fd, span.first * BLOCK, (span.end - span.first) * BLOCK);
	return 0;
}

static int read_direct(const struct cache_source *source, void *buffer, size_t size,
		       uint64_t offset)
{
	autoclose_file struct store_file *file = NULL;
	int err = open_source(source, &file) ?: read_exactly(file, buffer, size, offset);

	if (!err && store_fd(file) >= 0)
		publish(source, store_fd(file), 0, UINT64_MAX);
	return err;
}

ssize_t cache_read(const struct cache_source *source, void *buffer, size_t size, uint64_t offset)
{
	struct content *content = NULL;
	int err = -ENOBUFS;

	if (offset >= source->size || !size)
		return 0;
	size = MIN(size, source->size - offset);
	if (store_traits(source->space->root).remote)
		content = content_get(source);
	if (content) {
		err = read_cached(content, source, buffer, size, offset);
		content_put(content, err && err != -ENOBUFS);
	}
	if (err == -ENOBUFS || err == -ENOMEDIUM)
		err = read_direct(source, buffer, size, offset);
	return err ?: (ssize_t)size;
}
