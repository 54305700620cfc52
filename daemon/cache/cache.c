// SPDX-License-Identifier: Apache-2.0
/* Reading through the cache, and giving its files to the kernel. */
#include "cache/internal.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <xxhash.h>

#include "base/log.h"
#include "store/local/local.h"

static uint32_t magic_of(int fd)
{
	struct statfs st;

	return fstatfs(fd, &st) ? 0 : st.f_type;
}

/* A backing file must not be on a filesystem that is itself stacked. */
static bool fs_backs(uint32_t magic)
{
	return magic && magic != OVERLAYFS_SUPER_MAGIC && magic != FUSE_SUPER_MAGIC &&
	       magic != ECRYPTFS_SUPER_MAGIC;
}

int cache_new(const struct cache_setup *setup, struct cache **out)
{
	struct cache *cache = malloc(sizeof(*cache));
	uint32_t magic = magic_of(setup->dir_fd);

	if (!cache)
		return -ENOMEM;
	*cache = (struct cache){
		.setup = *setup,
		.serial = setup->first_id,
		.backs = fs_backs(magic),
		.in_memory = magic == TMPFS_MAGIC,
		.recreate_lock = PTHREAD_MUTEX_INITIALIZER,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.work = PTHREAD_COND_INITIALIZER,
		.fetcher_left = PTHREAD_COND_INITIALIZER,
	};
	cache->limit = setup->dir_fd < 0 ? 0 : setup->limit;
	TAILQ_INIT(&cache->by_age);
	TAILQ_INIT(&cache->pending);
	TAILQ_INIT(&cache->readahead);
	*out = cache;
	return 0;
}

void cache_free(struct cache *cache)
{
	if (!cache)
		return;
	fetch_stop(cache);
	while (content_evict_some(cache, UINT64_MAX))
		;
	table_clear(&cache->contents, NULL, NULL);
	table_clear(&cache->spaces, NULL, NULL);
	free(cache);
}

struct cache_usage cache_usage(struct cache *cache)
{
	guard(&cache->lock);
	return (struct cache_usage){ cache->bytes, cache->contents.count, cache->limit,
				     cache->evictions };
}

void cache_set_limit(struct cache *cache, uint64_t limit, uint64_t memory)
{
	uint64_t bytes;

	if (cache->setup.dir_fd < 0)
		return;
	if (cache->in_memory)
		limit = MIN(limit, memory);
	cache->limit = limit;
	bytes = cache_usage(cache).bytes;
	if (bytes > limit)
		content_evict_some(cache, bytes - limit);
}

bool cache_can_back(const struct cache *cache)
{
	return cache->backs;
}

int cache_space_new(struct cache *cache, struct store_obj *root, uint64_t dev, uint64_t id,
		    struct cache_space **out)
{
	struct cache_space *space = malloc(sizeof(*space));

	if (!space)
		return -ENOMEM;
	*space = (struct cache_space){
		.cache = cache,
		.root = root,
		.dev = dev,
		.view_lock = PTHREAD_MUTEX_INITIALIZER,
	};
	guard(&cache->lock);
	table_add(&cache->spaces, &space->link, id ?: ++cache->serial);
	*out = space;
	return 0;
}

uint64_t cache_space_id(const struct cache_space *space)
{
	return space->link.key;
}

void cache_space_start(struct cache_space *space, struct store_obj *root, uint64_t realm)
{
	space->root = root;
	space->realm = realm;
	if (store_traits(root).has_fds)
		space->backs = fs_backs(magic_of(local_fd(root)));
	else
		space->backs = space->cache->backs;
}

void cache_space_free(struct cache_space *space)
{
	struct cache *cache = space->cache;

	fetch_cancel(space);
	idle_files_close(space);
	if (cache->setup.fb)
		fusebpf_drop_space(cache->setup.fb, space->link.key);
	pthread_mutex_lock(&cache->lock);
	content_forget_space(space);
	table_remove(&cache->spaces, &space->link);
	pthread_mutex_unlock(&cache->lock);
	files_unlink_queued(cache);
	store_put(space->view);
	free(space);
}

uint64_t cache_stamp(const struct attr *attr)
{
	const uint64_t fields[] = {
		attr->dev,	    attr->version,	 attr->mtime.tv_sec, attr->mtime.tv_nsec,
		attr->ctime.tv_sec, attr->ctime.tv_nsec, attr->btime.tv_sec, attr->btime.tv_nsec,
	};

	return XXH3_64bits(fields, sizeof(fields));
}

static int open_path(struct store_obj *root, const char *path, struct store_file **file)
{
	autoput struct store_obj *obj = NULL;

	return store_walk(root, path, &obj) ?: store_open_uncached(obj, file);
}

/* New bytes under the old size, or beside old ones in the cache, would be those of no file. */
static int check_unchanged(const struct cache_source *source, struct store_file *file)
{
	struct attr attr;
	int err = store_file_stat(file, &attr);

	if (!err && (attr.size != source->size || cache_stamp(&attr) != source->stamp))
		return -ENOENT;
	return err;
}

int cache_open_source(const struct cache_source *source, struct store_file **out)
{
	autoclose_file struct store_file *file = NULL;
	int err = open_path(source->space->root, source->path, &file);

	if (!err && source->may_be_stale)
		err = check_unchanged(source, file);
	if (source->may_be_stale && (err == -ENOENT || err == -ENOTDIR)) {
		log_error("/%s of an imported layer has changed or gone", source->path);
		return -EIO;
	}
	if (!err)
		*out = take(&file);
	return err;
}

struct fusebpf_data_id cache_data_id(const struct cache_source *source)
{
	return (struct fusebpf_data_id){ source->space->link.key, source->object };
}

uint64_t cache_cost(const struct cache_source *source)
{
	return store_traits(source->space->root).is_slow ? roundup(source->size, PAGE) : 0;
}

bool cache_is_worth_filling(const struct cache_source *source)
{
	return cache_cost(source) && cache_cost(source) <= source->space->cache->limit / 4;
}

bool cache_backs(const struct cache_source *source)
{
	return source->space->backs;
}

bool cache_fits(const struct cache_source *source)
{
	return cache_cost(source) <= source->space->cache->limit;
}

/* Copy a small file into the maps, from which BPF reads fastest. @flags are for preadv2(). */
static bool publish_inline(const struct cache_source *source, int fd, int flags)
{
	char bytes[FUSEBPF_INLINE_MAX];
	const struct iovec whole = { bytes, source->size };

	return source->size <= sizeof(bytes) &&
	       preadv2(fd, &whole, 1, 0, flags) == (ssize_t)source->size &&
	       !fusebpf_publish_bytes(source->space->cache->setup.fb, cache_data_id(source), bytes,
				      source->size);
}

/* Offer @fd, which holds @length bytes of the file from @offset on, to the fast path. */
static void publish_range(const struct cache_source *source, int fd, uint64_t offset,
			  uint64_t length)
{
	struct fusebpf *fb = source->space->cache->setup.fb;

	if (fb && !publish_inline(source, fd, 0))
		fusebpf_publish_file(fb, cache_data_id(source), fd, offset, length);
}

static bool is_whole(struct content *content)
{
	guard(&content->cache->lock);
	return !content->missing;
}

static bool has_block(struct content *content, struct span span, int state)
{
	guard(&content->cache->lock);
	return memchr(content->blocks + span.first, state, span.end - span.first);
}

static void publish_span(struct content *content, const struct cache_source *source, int fd,
			 struct span span)
{
	if (is_whole(content))
		publish_range(source, fd, 0, UINT64_MAX);
	else if (!has_block(content, span, BLOCK_PENDING))
		publish_range(source, fd, span.first * BLOCK, (span.end - span.first) * BLOCK);
}

int cache_publish(struct content *content, const struct cache_source *source, struct span span)
{
	autoclose int fd = files_open(content);

	if (fd < 0)
		return -ENOMEDIUM;
	publish_span(content, source, fd, span);
	return 0;
}

static int read_cached(struct content *content, const struct cache_source *source, void *buffer,
		       size_t size, uint64_t offset)
{
	struct span span = span_of(offset, size);
	autoclose int fd = -1;
	int err;

	fetch_ahead(content, source, span);
	err = fetch_span(content, source, span);
	if (err)
		return err;
	fd = files_open(content);
	if (fd < 0 || pread(fd, buffer, size, (off_t)offset) != (ssize_t)size)
		return -ENOMEDIUM;
	err = writeback_correct(content, buffer, size, offset);
	if (!err)
		publish_span(content, source, fd, span);
	return err;
}

static int read_direct(const struct cache_source *source, void *buffer, size_t size,
		       uint64_t offset)
{
	autoclose_file struct store_file *file = NULL;
	int err = idle_files_open(source, &file) ?: fetch_exactly(file, buffer, size, offset);

	if (err || store_fd(file) < 0)
		return err;
	publish_range(source, store_fd(file), 0, UINT64_MAX);
	idle_files_keep(source, &file);
	return 0;
}

ssize_t cache_read(const struct cache_source *source, void *buffer, size_t size, uint64_t offset)
{
	struct content *content;
	int err = -ENOBUFS;

	if (offset >= source->size || !size)
		return 0;
	size = MIN(size, source->size - offset);
	content = content_get(source, true);
	if (content) {
		err = read_cached(content, source, buffer, size, offset);
		content_put(content, err);
	}
	if (err == -ENOBUFS || err == -ENOMEDIUM)
		err = read_direct(source, buffer, size, offset);
	return err ?: (ssize_t)size;
}

int cache_peek(const struct cache_source *source, void *buffer, size_t size)
{
	autoclose_file struct store_file *file = NULL;
	int err;

	/* A program is then fetched in one go, and not its first block before the others. */
	if (store_recall(source->space->root, source->path, buffer, size))
		return 0;
	memset(buffer, 0, size);
	if (store_traits(source->space->root).is_slow) {
		ssize_t done = cache_read(source, buffer, size, 0);

		return (int)MIN(done, 0);
	}
	err = cache_open_source(source, &file);
	if (err)
		return err;
	if (pread(store_fd(file), buffer, size, 0) < 0)
		return -errno;
	publish_range(source, store_fd(file), 0, UINT64_MAX);
	idle_files_keep(source, &file);
	return 0;
}

static int load_local(const struct cache_source *source, uint64_t offset, uint64_t length)
{
	autoclose_file struct store_file *file = NULL;
	int err = cache_open_source(source, &file);

	if (err)
		return err;
	/* The kernel cuts longer advice short. */
	for (uint64_t at = offset; at < offset + length; at += BLOCK)
		posix_fadvise(store_fd(file), (off_t)at, BLOCK, POSIX_FADV_WILLNEED);
	publish_range(source, store_fd(file), 0, UINT64_MAX);
	return 0;
}

static int load_remote(const struct cache_source *source, struct span span)
{
	struct content *content = content_get(source, true);
	int err;

	if (!content)
		return -ENOBUFS;
	err = fetch_span(content, source, span);
	if (!err) {
		writeback_await(content->cache, content);
		/* A block that the disk has refused stays pending. */
		if (has_block(content, span, BLOCK_PENDING))
			err = -ENOMEDIUM;
	}
	err = err ?: cache_publish(content, source, span);
	content_put(content, err);
	return err;
}

int cache_load(const struct cache_source *source, uint64_t offset, uint64_t length)
{
	int err;

	if (!length)
		return 0;
	if (!store_traits(source->space->root).is_slow)
		return load_local(source, offset, length);
	/* The first try may be what finds that the file was wiped. */
	err = load_remote(source, span_of(offset, length));
	if (err == -ENOMEDIUM)
		err = load_remote(source, span_of(offset, length));
	return err == -ENOMEDIUM ? -ENOBUFS : err;
}

static uint64_t missing_bytes(const struct cache_source *source)
{
	struct content *content = content_get(source, false);
	uint64_t blocks;

	if (!content)
		return source->size;
	pthread_mutex_lock(&content->cache->lock);
	blocks = content->missing;
	pthread_mutex_unlock(&content->cache->lock);
	content_put(content, 0);
	return blocks * BLOCK;
}

void cache_publish_whole(const struct cache_source *source, uint64_t most)
{
	/* Of a local file nothing is missing, and nothing need be read ahead. */
	if (!store_traits(source->space->root).is_slow)
		load_local(source, 0, 0);
	else if (cache_fits(source) && missing_bytes(source) <= most)
		cache_load(source, 0, source->size);
}

void cache_publish_local(const struct cache_source *source)
{
	autoclose_file struct store_file *file = NULL;

	if (store_traits(source->space->root).has_fds && cache_backs(source) &&
	    !cache_open_source(source, &file) &&
	    !publish_inline(source, store_fd(file), RWF_NOWAIT))
		fusebpf_publish_file(source->space->cache->setup.fb, cache_data_id(source),
				     store_fd(file), 0, UINT64_MAX);
}

void cache_touch(const struct cache_source *source)
{
	struct content *content = content_get(source, false);

	if (content)
		content_put(content, 0);
}

/* The kernel opens a backing file again with its caller's flags, which lack O_NOATIME. */
static struct store_obj *get_view(struct cache_space *space)
{
	guard(&space->view_lock);
	if (!space->view && local_open_view(space->root, &space->view))
		space->view = store_get(space->root);
	return space->view;
}

static bool has_size(int fd, uint64_t size)
{
	struct stat st;

	return !fstat(fd, &st) && (uint64_t)st.st_size == size;
}

static int pin_local(const struct cache_source *source)
{
	autoclose_file struct store_file *file = NULL;
	int err = open_path(get_view(source->space), source->path, &file), fd;

	if (err)
		return err;
	if (!has_size(store_fd(file), source->size))
		return -EIO;
	fd = fcntl(store_fd(file), F_DUPFD_CLOEXEC, 0);
	return fd < 0 ? -errno : fd;
}

static int pin_content(struct content *content, struct cache_pin **pin)
{
	autoclose int fd = -1;

	if (!is_whole(content) && !has_block(content, span_of(0, content->size), BLOCK_MISSING))
		writeback_await(content->cache, content);
	if (!is_whole(content))
		return -ENODATA;
	fd = files_open(content);
	if (fd < 0 || !has_size(fd, content->size))
		return -ENOMEDIUM;
	guard(&content->cache->lock);
	content->pins++;
	content->was_pinned = true;
	*pin = (struct cache_pin *)content;
	return take_fd(&fd);
}

int cache_pin(const struct cache_source *source, struct cache_pin **pin)
{
	struct content *content;
	int fd;

	*pin = NULL;
	if (store_traits(source->space->root).has_fds)
		return pin_local(source);
	content = content_get(source, false);
	if (!content)
		return -ENODATA;
	fd = pin_content(content, pin);
	content_put(content, fd);
	return fd == -ENOMEDIUM ? -ENODATA : fd;
}
