// SPDX-License-Identifier: Apache-2.0
/*
 * Bringing blocks from the store. Whoever marks a block BLOCK_FETCHING fetches it, and others wait
 * for that. A reader never waits for a block that is only queued for readahead, so it does not
 * depend on the fetchers.
 */
#include "cache/internal.h"

#include <bsd/sys/time.h>
#include <fcntl.h>
#include <string.h>

#include "host/cpus.h"

/* In blocks: one read from the store, and how far ahead of a reader to go. */
#define RUN_MAX 16
#define AHEAD_MAX 128
/* A file of up to so many blocks, as most programs and libraries are, is read in short runs. */
#define SHORT_FILE 64
#define SHORT_RUN 4

/* A file that is shorter than it was listed has changed under its mount. */
int fetch_exactly(struct store_file *file, void *buffer, size_t size, uint64_t offset)
{
	ssize_t done = store_read(file, buffer, size, offset);

	if (done < 0)
		return (int)done;
	return (size_t)done == size ? 0 : -EIO;
}

/* Short runs go side by side, and through buffers that need no fresh pages. */
static uint64_t run_size(const struct content *content)
{
	return content->size <= SHORT_FILE * BLOCK ? SHORT_RUN : RUN_MAX;
}

/* Under cache.lock. Take the first missing blocks in @span, if any. No run crosses an object. */
static struct span claim(struct content *content, struct span span)
{
	struct span run = { span.first, 0 };

	while (run.first < span.end && content->blocks[run.first] != BLOCK_MISSING)
		run.first++;
	span.end = MIN(span.end, roundup(run.first + 1, run_size(content)));
	for (run.end = run.first; run.end < span.end && content->blocks[run.end] == BLOCK_MISSING;)
		content->blocks[run.end++] = BLOCK_FETCHING;
	return run;
}

/* Returns a descriptor. The room comes first, so that a full disk wastes no fetch. */
static int reserve(struct content *content, uint64_t offset, size_t size)
{
	for (;;) {
		autoclose int fd = files_open_for_writing(content);
		int err = MIN(fd, 0);

		if (!err && fallocate(fd, FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)size))
			err = errno == EOPNOTSUPP ? 0 : -errno;
		if (!err)
			return take_fd(&fd);
		if (err != -ENOSPC && err != -EDQUOT)
			return -ENOMEDIUM;
		if (!content_evict_some(content->cache, size))
			return -ENOBUFS;
	}
}

static void written_run_drop(struct written_run *run)
{
	cleanup_close(&run->fd);
	free(run->bytes);
}

static int copy(struct content *content, const struct cache_source *source, struct written_run *run,
		struct stat *st)
{
	autoclose_file struct store_file *file = NULL;
	int err;

	run->bytes = malloc(run->size);
	run->fd = run->bytes ? reserve(content, run->offset, run->size) : -ENOBUFS;
	if (run->fd < 0)
		return run->fd;
	err = cache_open_source(source, &file);
	err = err ?: fetch_exactly(file, run->bytes, run->size, run->offset);
	if (err)
		return err;
	if (pwrite(run->fd, run->bytes, run->size, (off_t)run->offset) != (ssize_t)run->size ||
	    fstat(run->fd, st))
		return -ENOMEDIUM;
	return 0;
}

/* A file with pending blocks cannot be evicted yet. */
static bool make_room(struct content *content, uint64_t bytes)
{
	if (content_charge(content, bytes))
		return true;
	return writeback_await(content->cache, NULL) && content_charge(content, bytes);
}

/* @run has been claimed. */
static int fetch_run(struct content *content, const struct cache_source *source, struct span run)
{
	struct cache *cache = content->cache;
	uint64_t offset = run.first * BLOCK;
	size_t size = MIN(run.end * BLOCK, content->size) - offset;
	cleanup(written_run_drop) struct written_run written = { -1, NULL, offset, size };
	uint64_t charge = make_room(content, roundup(size, PAGE)) ? roundup(size, PAGE) : 0;
	struct stat st = { 0 };
	int err = charge ? copy(content, source, &written, &st) : -ENOBUFS;

	guard(&cache->lock);
	if (timespeccmp(&st.st_ctim, &content->written, >))
		content->written = st.st_ctim;
	if (!err && cache->in_memory)
		content_set_present(content, run);
	else if (!err)
		err = writeback_add(content, source, &written);
	if (err) {
		memset(content->blocks + run.first, BLOCK_MISSING, run.end - run.first);
		content->broken |= err == -ENOMEDIUM;
		content->bytes -= charge;
		cache->bytes -= charge;
	}
	pthread_cond_broadcast(&content->arrived);
	return err;
}

/* Under cache.lock, as are work_on() and queue_readahead(). */
static void cancel_readahead(struct content *content)
{
	if (!content->ahead_source.path)
		return;
	TAILQ_REMOVE(&content->cache->readahead, content, turn);
	free((char *)take(&content->ahead_source.path));
	content_put_locked(content);
}

/* It lets go of the lock meanwhile. Contents take turns, one run each. */
static void work_on(struct content *content)
{
	struct cache *cache = content->cache;
	struct cache_source source = content->ahead_source;
	autofree char *path = content->broken ? NULL : strdup(source.path);
	struct span run = path ? claim(content, content->ahead) : (struct span){ 0 };
	int err;

	if (run.first == run.end) {
		cancel_readahead(content);
		return;
	}
	source.path = path;
	content->ahead.first = run.end;
	TAILQ_REMOVE(&cache->readahead, content, turn);
	TAILQ_INSERT_TAIL(&cache->readahead, content, turn);
	content->users++;
	source.space->fetchers++;
	pthread_mutex_unlock(&cache->lock);

	err = fetch_run(content, &source, run) ?: cache_publish(content, &source, run);

	pthread_mutex_lock(&cache->lock);
	if (err)
		cancel_readahead(content);
	content_put_locked(content);
	if (!--source.space->fetchers)
		pthread_cond_broadcast(&cache->fetcher_left);
}

static void *run_fetcher(void *argument)
{
	struct cache *cache = argument;

	pthread_setname_np(pthread_self(), "tenantfs-fetch");
	cpus_unpin();
	guard(&cache->lock);
	while (!cache->closing) {
		if (writeback_finish_one(cache))
			continue;
		if (TAILQ_EMPTY(&cache->readahead))
			pthread_cond_wait(&cache->work, &cache->lock);
		else
			work_on(TAILQ_FIRST(&cache->readahead));
	}
	return NULL;
}

bool fetch_start(struct cache *cache)
{
	while (cache->fetcher_count < FETCHERS &&
	       !pthread_create(&cache->fetchers[cache->fetcher_count], NULL, run_fetcher, cache))
		cache->fetcher_count++;
	return cache->fetcher_count;
}

/* It replaces the content's earlier readahead. The caller is a user. */
static void queue_readahead(struct content *content, const struct cache_source *source,
			    struct span span)
{
	struct cache *cache = content->cache;
	char *path = fetch_start(cache) ? strdup(source->path) : NULL;

	if (!path)
		return;
	cancel_readahead(content);
	content->users++;
	content->ahead = span;
	content->ahead_source = *source;
	content->ahead_source.path = path;
	TAILQ_INSERT_TAIL(&cache->readahead, content, turn);
	pthread_cond_broadcast(&cache->work);
}

/* Waits for what others are fetching. The result is empty once all of @span has come. */
static struct span claim_next(struct content *content, const struct cache_source *source,
			      struct span *span)
{
	guard(&content->cache->lock);
	for (;;) {
		struct span run;

		while (span->first < span->end && content->blocks[span->first] >= BLOCK_PENDING)
			span->first++;
		run = claim(content, *span);
		if (run.first < run.end && span->end - run.end >= run_size(content) &&
		    !content->ahead_source.path)
			queue_readahead(content, source, (struct span){ run.end, span->end });
		if (run.first < run.end || span->first == span->end)
			return run;
		pthread_cond_wait(&content->arrived, &content->cache->lock);
	}
}

static bool is_untouched(struct content *content)
{
	guard(&content->cache->lock);
	return content->missing == howmany(content->size, BLOCK) &&
	       !memchr(content->blocks, BLOCK_PENDING, content->missing);
}

int fetch_span(struct content *content, const struct cache_source *source, struct span span)
{
	autoclose_file struct store_file *file = NULL;

	/* First, or each of the threads that share the work would ask the MDS for the same name. */
	if (span.end - span.first >= 2 * run_size(content) && is_untouched(content))
		cache_open_source(source, &file);
	for (;;) {
		struct span run = claim_next(content, source, &span);
		int err;

		if (run.first == run.end)
			return 0;
		err = fetch_run(content, source, run);
		if (err)
			return err;
	}
}

/* The blocks just behind a reader show how long it has read in order, so this needs no state. */
void fetch_ahead(struct content *content, const struct cache_source *source, struct span span)
{
	uint64_t behind = 0, end;

	guard(&content->cache->lock);
	while (content->missing && behind < MIN(span.first, AHEAD_MAX / 2) &&
	       content->blocks[span.first - behind - 1] != BLOCK_MISSING)
		behind++;
	if (!behind)
		return;
	end = span.end + 2 * behind;
	/* In whole runs, or each step of the reader would add a read of one block. */
	if (behind >= RUN_MAX / 2)
		end -= end % RUN_MAX;
	end = MIN(end, howmany(content->size, BLOCK));
	if (memchr(content->blocks + span.end, BLOCK_MISSING, end - span.end))
		queue_readahead(content, source, (struct span){ span.end, end });
}

void fetch_cancel(struct cache_space *space)
{
	struct cache *cache = space->cache;
	struct content *content, *next;

	writeback_await(cache, NULL);
	guard(&cache->lock);
	for (content = TAILQ_FIRST(&cache->readahead); content; content = next) {
		next = TAILQ_NEXT(content, turn);
		if (content->ahead_source.space == space)
			cancel_readahead(content);
	}
	while (space->fetchers)
		pthread_cond_wait(&cache->fetcher_left, &cache->lock);
}

void fetch_stop(struct cache *cache)
{
	pthread_mutex_lock(&cache->lock);
	cache->closing = true;
	pthread_cond_broadcast(&cache->work);
	pthread_mutex_unlock(&cache->lock);
	for (unsigned int i = 0; i < cache->fetcher_count; i++)
		pthread_join(cache->fetchers[i], NULL);
}
