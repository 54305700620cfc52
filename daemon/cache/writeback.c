// SPDX-License-Identifier: Apache-2.0
/*
 * A page whose write-back has failed reads as zeros once it is evicted, and BPF and passthrough
 * would read those unchecked. So a block is present only when the disk has taken it. The fetchers
 * wait for that. Meanwhile readers get the block from the buffer that it was fetched into.
 */
#include "cache/internal.h"

#include <fcntl.h>
#include <string.h>

/* Each run holds a buffer and a descriptor. Past these limits, whoever adds one waits for it. */
#define PENDING_RUNS_MAX 64
#define PENDING_BYTES_MAX (8U << 20)

/* It is a user of its content, and counts among the fetchers of its space. */
struct pending_run {
	TAILQ_ENTRY(pending_run) link; /* cache.lock */
	uint64_t serial;
	bool is_taken; /* cache.lock; a thread is waiting for the disk */
	struct content *content;
	struct cache_source source; /* with no path */
	struct written_run written;
};

/* It need not outlast a crash, but a stacked filesystem passes on only a whole sync. */
static int write_back(const struct cache *cache, const struct written_run *run)
{
	if (!cache->backs)
		return fdatasync(run->fd);
	return sync_file_range(run->fd, (off_t)run->offset, (off_t)run->size,
			       SYNC_FILE_RANGE_WRITE_AND_WAIT);
}

static int make_present(const struct pending_run *run)
{
	struct content *content = run->content;
	struct span span = span_of(run->written.offset, run->written.size);

	if (write_back(content->cache, &run->written))
		return -ENOMEDIUM;
	pthread_mutex_lock(&content->cache->lock);
	content_set_present(content, span);
	pthread_mutex_unlock(&content->cache->lock);
	return cache_publish(content, &run->source, span);
}

/* Under cache.lock, which it lets go of meanwhile. It frees @run. */
static void finish(struct pending_run *run)
{
	struct cache *cache = run->content->cache;
	int err;

	run->is_taken = true;
	pthread_mutex_unlock(&cache->lock);
	err = make_present(run);
	close(run->written.fd);
	pthread_mutex_lock(&cache->lock);

	if (err)
		run->content->broken = true;
	TAILQ_REMOVE(&cache->pending, run, link);
	cache->pending_runs--;
	cache->pending_bytes -= run->written.size;
	content_put_locked(run->content);
	run->source.space->fetchers--;
	pthread_cond_broadcast(&cache->fetcher_left);
	free(run->written.bytes);
	free(run);
}

int writeback_add(struct content *content, const struct cache_source *source,
		  struct written_run *written)
{
	struct cache *cache = content->cache;
	struct span span = span_of(written->offset, written->size);
	struct pending_run *run = malloc(sizeof(*run));

	if (!run)
		return -ENOBUFS;
	*run = (struct pending_run){
		.serial = ++cache->pending_serial,
		.content = content,
		.source = *source,
		.written = { take_fd(&written->fd), take(&written->bytes), written->offset,
			     written->size },
	};
	run->source.path = NULL;
	content->users++;
	source->space->fetchers++;
	TAILQ_INSERT_TAIL(&cache->pending, run, link);
	cache->pending_runs++;
	cache->pending_bytes += written->size;
	memset(content->blocks + span.first, BLOCK_PENDING, span.end - span.first);
	pthread_cond_broadcast(&content->arrived);

	if (cache->pending_runs > PENDING_RUNS_MAX || cache->pending_bytes > PENDING_BYTES_MAX ||
	    !fetch_start(cache))
		finish(run);
	else
		pthread_cond_signal(&cache->work);
	return 0;
}

bool writeback_finish_one(struct cache *cache)
{
	struct pending_run *run;

	TAILQ_FOREACH(run, &cache->pending, link) {
		if (!run->is_taken) {
			finish(run);
			return true;
		}
	}
	return false;
}

/* One that nobody has taken, if there is such a one. */
static struct pending_run *find_run(struct cache *cache, const struct content *content,
				    uint64_t last_serial)
{
	struct pending_run *run, *taken = NULL;

	TAILQ_FOREACH(run, &cache->pending, link) {
		if (run->serial > last_serial || (content && run->content != content))
			continue;
		if (!run->is_taken)
			return run;
		taken = run;
	}
	return taken;
}

/* It does not leave them to the fetchers, which may all be waiting for a store. */
bool writeback_await(struct cache *cache, const struct content *content)
{
	struct pending_run *run;
	uint64_t last_serial;
	bool waited = false;

	guard(&cache->lock);
	last_serial = cache->pending_serial;
	while ((run = find_run(cache, content, last_serial))) {
		if (run->is_taken)
			pthread_cond_wait(&cache->fetcher_left, &cache->lock);
		else
			finish(run);
		waited = true;
	}
	return waited;
}

/* A run that was pending during the read is pending still, or was written, or broke the content. */
int writeback_correct(struct content *content, char *buffer, size_t size, uint64_t offset)
{
	const struct pending_run *run;

	guard(&content->cache->lock);
	if (content->broken)
		return -ENOMEDIUM;
	TAILQ_FOREACH(run, &content->cache->pending, link) {
		const struct written_run *written = &run->written;
		uint64_t from = MAX(offset, written->offset);
		uint64_t to = MIN(offset + size, written->offset + written->size);

		if (run->content == content && from < to)
			memcpy(buffer + (from - offset), written->bytes + (from - written->offset),
			       to - from);
	}
	return 0;
}
