// SPDX-License-Identifier: Apache-2.0
/* Which files the cache holds, and which of them go. Helpers expect cache.lock to be held. */
#include "cache/internal.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "base/array.h"
#include "base/deadline.h"

/* How often all files are asked for their uses by BPF, while as many as there are get evicted. */
#define SCANS_PER_TURNOVER 8
/* Asking whether a file is mapped takes it off the fast path, and several system calls. */
#define IN_USE_MS 2000

static struct fusebpf_data_id id_in(const struct content *content,
				    const struct publisher *publisher)
{
	return (struct fusebpf_data_id){ publisher->space, content->object };
}

static void mark_used(struct content *content)
{
	TAILQ_REMOVE(&content->cache->by_age, content, age);
	TAILQ_INSERT_TAIL(&content->cache->by_age, content, age);
	content->recent = true;
}

/* When BPF last answered a read or a mapping, or 0 if it has not since the last call. */
static uint64_t take_bpf_use(struct content *content)
{
	struct fusebpf *fb = content->cache->setup.fb;
	uint64_t latest = 0;

	for (size_t i = 0; fb && i < content->publisher_count; i++) {
		struct publisher *publisher = &content->publishers[i];
		uint64_t last_use = fusebpf_last_use(fb, id_in(content, publisher));

		if (last_use != publisher->last_use)
			latest = MAX(latest, last_use);
		publisher->last_use = last_use;
	}
	return latest;
}

struct bpf_use {
	uint64_t time;
	struct content *content;
};

static int compare_uses(const void *first, const void *second)
{
	const struct bpf_use *a = first, *b = second;

	return (a->time > b->time) - (a->time < b->time);
}

/* Put the files that BPF has used last, in the order of their uses. */
static void note_bpf_uses(struct cache *cache)
{
	autofree struct bpf_use *uses = NULL;
	struct content *content;
	size_t count = 0;

	TAILQ_FOREACH(content, &cache->by_age, age) {
		uint64_t time = take_bpf_use(content);
		struct bpf_use *use = time ? array_push(&uses, &count) : NULL;

		if (use)
			*use = (struct bpf_use){ time, content };
	}
	if (count)
		qsort(uses, count, sizeof(*uses), compare_uses);
	for (size_t i = 0; i < count; i++)
		mark_used(uses[i].content);
	cache->next_scan = cache->evictions + cache->contents.count / SCANS_PER_TURNOVER;
}

static void drop_data(const struct content *content)
{
	struct fusebpf *fb = content->cache->setup.fb;

	for (size_t i = 0; fb && i < content->publisher_count; i++)
		fusebpf_drop_data(fb, id_in(content, &content->publishers[i]));
}

static void content_free(struct content *content)
{
	content->cache->bytes -= content->bytes;
	pthread_mutex_destroy(&content->create_lock);
	pthread_cond_destroy(&content->arrived);
	free(content->publishers);
	free(content);
}

/* With no users, nobody can publish its blocks after a later content of that file has its own. */
static void remove_content(struct content *content)
{
	struct cache *cache = content->cache;

	assert(!content->users);
	drop_data(content);
	table_remove(&cache->contents, &content->link);
	TAILQ_REMOVE(&cache->by_age, content, age);
	files_queue_unlink(cache, content->name);
	content->evicted = true;
	if (!content->pins)
		content_free(content);
}

/* A mapping outlives the RELEASE of a passthrough open, and one by the fast path is not seen. */
static bool may_be_mapped(const struct content *content)
{
	return content->was_pinned || (content->cache->setup.fb && !content->missing &&
				       content->size > FUSEBPF_INLINE_MAX);
}

/* Evicting an open or mapped file would free nothing, and the next mount would map a new copy. */
static bool try_evict(struct content *content)
{
	bool closing = content->cache->closing;

	if (content->users || content->pins ||
	    (!closing && !deadline_passed(content->in_use_until)))
		return false;
	if (!closing && may_be_mapped(content)) {
		drop_data(content);
		if (files_is_in_use(content)) {
			content->in_use_until = deadline_after(IN_USE_MS);
			return false;
		}
	}
	content->cache->evictions++;
	remove_content(content);
	return true;
}

/* Between scans, a file that BPF has used gets a second chance. */
static void evict_down_to(struct cache *cache, uint64_t bytes)
{
	if (cache->bytes > bytes && cache->setup.fb && cache->evictions >= cache->next_scan)
		note_bpf_uses(cache);
	for (size_t steps = 2 * cache->contents.count;
	     steps && cache->contents.count && cache->bytes > bytes; steps--) {
		struct content *coldest = TAILQ_FIRST(&cache->by_age);

		if (take_bpf_use(coldest) || !try_evict(coldest))
			mark_used(coldest);
	}
}

static uint64_t key_of(const struct cache_source *source)
{
	return source->object ^ (source->space->dev + source->space->realm) * 0x9e3779b97f4a7c15ULL;
}

/* For a file that two mounted layers have, and have listed with different stamps. */
static uint64_t second_key_of(const struct cache_source *source)
{
	return key_of(source) ^ source->space->link.key * 0xff51afd7ed558ccdULL;
}

static struct content *find(struct cache *cache, uint64_t key)
{
	return table_find_entry(&cache->contents, key, struct content, link);
}

static struct content *content_new(const struct cache_source *source, uint64_t key)
{
	struct cache *cache = source->space->cache;
	uint64_t blocks = howmany(source->size, BLOCK);
	struct content *content = calloc(1, sizeof(*content) + blocks);

	if (!content)
		return NULL;
	*content = (struct content){
		.cache = cache,
		.dev = source->space->dev,
		.realm = source->space->realm,
		.object = source->object,
		.size = source->size,
		.stamp = source->stamp,
		.create_lock = PTHREAD_MUTEX_INITIALIZER,
		.arrived = PTHREAD_COND_INITIALIZER,
		.missing = blocks,
	};
	snprintf(content->name.text, sizeof(content->name), "%jx", (uintmax_t)++cache->serial);
	table_add(&cache->contents, &content->link, key);
	TAILQ_INSERT_TAIL(&cache->by_age, content, age);
	return content;
}

static bool has_publisher(const struct content *content, const struct cache_space *space)
{
	for (size_t i = 0; i < content->publisher_count; i++)
		if (content->publishers[i].space == space->link.key)
			return true;
	return false;
}

static bool has_live_publisher(const struct content *content)
{
	for (size_t i = 0; i < content->publisher_count; i++)
		if (table_find(&content->cache->spaces, content->publishers[i].space))
			return true;
	return false;
}

/* It takes the place of a space that is gone, if there is one. */
static bool add_publisher(struct content *content, const struct cache_space *space)
{
	struct fusebpf *fb = content->cache->setup.fb;
	struct publisher *publisher;
	size_t index = 0;

	while (index < content->publisher_count &&
	       table_find(&content->cache->spaces, content->publishers[index].space))
		index++;
	if (index < content->publisher_count)
		publisher = &content->publishers[index];
	else
		publisher = array_push(&content->publishers, &content->publisher_count);
	if (!publisher)
		return false;
	publisher->space = space->link.key;
	publisher->last_use = fb ? fusebpf_last_use(fb, id_in(content, publisher)) : 0;
	return true;
}

/* A layer may have changed before a space began, but not since. */
static bool is_source(const struct content *content, const struct cache_source *source)
{
	if (content->dev != source->space->dev || content->realm != source->space->realm ||
	    content->object != source->object || content->size != source->size)
		return false;
	if (has_publisher(content, source->space))
		return true;
	return content->stamp == source->stamp && (content->users || !files_was_modified(content));
}

/* A space never has two contents for one file, since it publishes both under one id. */
static struct content *find_or_replace(const struct cache_source *source, bool create)
{
	struct cache *cache = source->space->cache;
	struct content *content = find(cache, second_key_of(source)) ?: find(cache, key_of(source));
	uint64_t key = content ? content->link.key : key_of(source);

	if (content && is_source(content, source))
		return content;
	if (!create)
		return NULL;
	if (content && key == key_of(source) && content->stamp != source->stamp &&
	    !has_publisher(content, source->space) && has_live_publisher(content))
		return content_new(source, second_key_of(source));
	if (content && content->users)
		return NULL;
	if (content)
		remove_content(content);
	return content_new(source, key);
}

struct content *content_get(const struct cache_source *source, bool create)
{
	struct cache *cache = source->space->cache;
	struct content *content;

	if (!cache->limit || !store_traits(source->space->root).is_slow)
		return NULL;
	guard(&cache->lock);
	content = find_or_replace(source, create);
	if (!content || content->broken)
		return NULL;
	content->users++;
	mark_used(content);
	if (has_publisher(content, source->space) || add_publisher(content, source->space))
		return content;
	content_put_locked(content);
	return NULL;
}

void content_forget_space(struct cache_space *space)
{
	struct content *next;

	for (struct content *content = TAILQ_FIRST(&space->cache->by_age); content;
	     content = next) {
		const struct cache_source source = { space, .object = content->object };

		next = TAILQ_NEXT(content, age);
		if (content->link.key == second_key_of(&source) && !content->users)
			remove_content(content);
	}
}

void content_put_locked(struct content *content)
{
	assert(content->users);
	if (!--content->users && (content->broken || !content->bytes))
		remove_content(content);
}

void content_put(struct content *content, int err)
{
	struct cache *cache = content->cache;

	pthread_mutex_lock(&cache->lock);
	content->broken |= err == -ENOMEDIUM;
	content_put_locked(content);
	pthread_mutex_unlock(&cache->lock);
	files_unlink_queued(cache);
}

void cache_unpin(struct cache_pin *pin)
{
	struct content *content = (struct content *)pin;

	if (!content)
		return;
	guard(&content->cache->lock);
	assert(content->pins);
	content->pins--;
	if (!content->evicted)
		mark_used(content);
	else if (!content->pins)
		content_free(content);
}

void content_set_present(struct content *content, struct span span)
{
	memset(content->blocks + span.first, BLOCK_PRESENT, span.end - span.first);
	content->missing -= span.end - span.first;
}

bool content_charge(struct content *content, uint64_t bytes)
{
	struct cache *cache = content->cache;
	uint64_t limit = cache->limit;
	bool fits;

	pthread_mutex_lock(&cache->lock);
	if (content->bytes + bytes <= limit)
		evict_down_to(cache, limit - bytes);
	fits = cache->bytes + bytes <= limit;
	if (fits) {
		cache->bytes += bytes;
		content->bytes += bytes;
	}
	pthread_mutex_unlock(&cache->lock);
	files_unlink_queued(cache);
	return fits;
}

bool content_evict_some(struct cache *cache, uint64_t bytes)
{
	uint64_t before;
	bool evicted;

	writeback_await(cache, NULL);
	pthread_mutex_lock(&cache->lock);
	before = cache->bytes;
	evict_down_to(cache, before - MIN(before, bytes));
	evicted = cache->bytes < before;
	pthread_mutex_unlock(&cache->lock);
	files_unlink_queued(cache);
	return evicted;
}

/* Returns the cold files, and starts anew on telling which are. */
static size_t list_cold(struct cache *cache, struct file_name **names)
{
	struct content *content;
	size_t count = 0;

	guard(&cache->lock);
	note_bpf_uses(cache);
	TAILQ_FOREACH(content, &cache->by_age, age) {
		bool is_cold = !content->recent && !content->users && !content->pins;
		struct file_name *name = is_cold ? array_push(names, &count) : NULL;

		if (name)
			*name = content->name;
		content->recent = false;
	}
	return count;
}

void cache_reclaim(struct cache *cache, bool (*is_enough)(void *context), void *context)
{
	autofree struct file_name *names = NULL;
	size_t count = list_cold(cache, &names);

	if (!cache->in_memory) {
		files_drop_pages(cache, names, count, is_enough, context);
		return;
	}
	/* On tmpfs the pages go only with their files. */
	while (count-- && !is_enough(context) && content_evict_some(cache, 1))
		;
}
