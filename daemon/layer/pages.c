// SPDX-License-Identifier: Apache-2.0
#include "layer/pages.h"

#include <endian.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <xxhash.h>

#include "host/cpus.h"

#define CACHED_PAGES 48
/* A range of up to so many pages is read ahead, once so many of them are in the cache. */
#define AHEAD_MAX 32
#define AHEAD_AFTER 3

struct page {
	TAILQ_ENTRY(page) age; /* cache.lock */
	const struct pages *owner;
	uint64_t number;
	bool is_loaded; /* cache.lock; until then it belongs to the thread that loads it */
	char bytes[];
};

static struct {
	pthread_mutex_t lock; /* never held across I/O */
	pthread_cond_t loaded;
	TAILQ_HEAD(, page) by_age; /* most recently used first */
	size_t count;
} cache = { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
	    TAILQ_HEAD_INITIALIZER(cache.by_age), 0 };

static size_t payload_of(const struct pages *pages, uint64_t number)
{
	return MIN(PAGES_PAYLOAD, pages->length - number * PAGES_PAYLOAD);
}

/* With its number in the seed, a page is good in no other place. */
static uint64_t checksum(const struct pages *pages, uint64_t number, const char *bytes)
{
	return htole64(
		XXH3_64bits_withSeed(bytes, payload_of(pages, number), pages->seed + number));
}

int pages_create(struct pages *pages, struct store_obj *dir, const char *name, uint64_t seed)
{
	const struct attr attr = { .mode = S_IFREG | 0600, .uid = geteuid(), .gid = getegid() };
	autoput struct store_obj *obj = NULL;
	int err = store_remove(dir, name, false);

	*pages = (struct pages){ .seed = seed, .last = malloc(PAGES_SIZE) };
	if (err && err != -ENOENT)
		return err;
	if (!pages->last)
		return -ENOMEM;
	return store_create(dir, name, &attr, NULL, &obj) ?: store_open(obj, true, &pages->file);
}

static int write_last(struct pages *pages)
{
	uint64_t number = (pages->length - 1) / PAGES_PAYLOAD;
	uint64_t sum = checksum(pages, number, pages->last);
	size_t payload = payload_of(pages, number);

	memcpy(pages->last + payload, &sum, sizeof(sum));
	return store_write_all(pages->file, pages->last, payload + sizeof(sum),
			       number * PAGES_SIZE);
}

int pages_append(struct pages *pages, const void *bytes, size_t size)
{
	int err = 0;

	for (size_t done = 0, piece; !err && done < size; done += piece) {
		size_t used = pages->length % PAGES_PAYLOAD;

		piece = MIN(size - done, PAGES_PAYLOAD - used);
		memcpy(pages->last + used, (const char *)bytes + done, piece);
		pages->length += piece;
		if (used + piece == PAGES_PAYLOAD)
			err = write_last(pages);
	}
	return err;
}

int pages_finish(struct pages *pages)
{
	int err = pages->length % PAGES_PAYLOAD ? write_last(pages) : 0;

	return err ?: store_fsync(pages->file, false);
}

int pages_open(struct pages *pages, struct store_obj *dir, const char *name, uint64_t seed)
{
	autoput struct store_obj *obj = NULL;
	struct attr attr;
	int err = store_walk(dir, name, &obj) ?: store_stat(obj, &attr);

	*pages = (struct pages){ .seed = seed };
	if (err)
		return err;
	if (!S_ISREG(attr.mode) || attr.size % PAGES_SIZE - 1 < sizeof(uint64_t))
		return -EBADMSG;
	pages->length = attr.size - howmany(attr.size, PAGES_SIZE) * sizeof(uint64_t);
	return store_open_uncached(obj, &pages->file);
}

static int load(struct pages *pages, struct page *page)
{
	size_t payload = payload_of(pages, page->number), size = payload + sizeof(uint64_t);
	ssize_t done = store_read(pages->file, page->bytes, size, page->number * PAGES_SIZE);
	uint64_t sum;

	if (done != (ssize_t)size)
		return done < 0 ? (int)done : -EBADMSG;
	sum = checksum(pages, page->number, page->bytes);
	return memcmp(page->bytes + payload, &sum, sizeof(sum)) ? -EBADMSG : 0;
}

/* Under cache.lock, as are the next three. */
static void drop(struct page *page)
{
	TAILQ_REMOVE(&cache.by_age, page, age);
	cache.count--;
	free(page);
}

/* An old page's memory is used again, since fresh memory costs more than reading into it does. */
static struct page *take_room(void)
{
	struct page *page, *oldest = NULL;

	TAILQ_FOREACH(page, &cache.by_age, age)
		oldest = page->is_loaded ? page : oldest;
	if (oldest && cache.count >= CACHED_PAGES) {
		TAILQ_REMOVE(&cache.by_age, oldest, age);
		return oldest;
	}
	page = malloc(sizeof(*page) + PAGES_SIZE);
	cache.count += !!page;
	return page;
}

static struct page *find(const struct pages *pages, uint64_t number)
{
	struct page *page;

	TAILQ_FOREACH(page, &cache.by_age, age)
		if (page->owner == pages && page->number == number)
			break;
	return page;
}

/* It lets go of the lock while one thread loads the page and the others wait. */
static int get(struct pages *pages, uint64_t number, const struct page **out)
{
	struct page *page;
	int err;

	while ((page = find(pages, number)) && !page->is_loaded)
		pthread_cond_wait(&cache.loaded, &cache.lock);
	if (page) {
		TAILQ_REMOVE(&cache.by_age, page, age);
		TAILQ_INSERT_HEAD(&cache.by_age, page, age);
		*out = page;
		return 0;
	}
	page = take_room();
	if (!page)
		return -ENOMEM;
	*page = (struct page){ .owner = pages, .number = number };
	TAILQ_INSERT_HEAD(&cache.by_age, page, age);

	pthread_mutex_unlock(&cache.lock);
	err = load(pages, page);
	pthread_mutex_lock(&cache.lock);

	page->is_loaded = true;
	pthread_cond_broadcast(&cache.loaded);
	if (err)
		drop(page);
	else
		*out = page;
	return err;
}

int pages_read(struct pages *pages, void *buffer, size_t size, uint64_t offset)
{
	if (offset > pages->length || size > pages->length - offset)
		return -EBADMSG;
	for (size_t done = 0, piece; done < size; done += piece) {
		size_t skip = (offset + done) % PAGES_PAYLOAD;
		const struct page *page;
		int err;

		guard(&cache.lock);
		err = get(pages, (offset + done) / PAGES_PAYLOAD, &page);
		if (err)
			return err;
		piece = MIN(size - done, PAGES_PAYLOAD - skip);
		memcpy((char *)buffer + done, page->bytes + skip, piece);
	}
	return 0;
}

/* An error is left for whoever needs that page. */
static void *read_ahead(void *argument)
{
	struct pages *pages = argument;
	const struct page *page;

	pthread_setname_np(pthread_self(), "tenantfs-ahead");
	cpus_unpin();
	guard(&cache.lock);
	for (int err = 0; !err && pages->ahead < pages->ahead_end;) {
		uint64_t number = pages->ahead++;

		err = find(pages, number) ? 0 : get(pages, number, &page);
	}
	pages->is_reading_ahead = false;
	return NULL;
}

void pages_expect(struct pages *pages, uint64_t size, uint64_t offset)
{
	uint64_t first = offset / PAGES_PAYLOAD, end = howmany(offset + size, PAGES_PAYLOAD);
	unsigned int cached = 0;
	const struct page *page;

	if (offset > pages->length || size > pages->length - offset || end - first > AHEAD_MAX)
		return;
	guard(&cache.lock);
	TAILQ_FOREACH(page, &cache.by_age, age)
		cached += page->owner == pages && page->number >= first && page->number < end;
	/* Not the same range twice running, which others' reads could push out again and again. */
	if (pages->is_reading_ahead || end == pages->ahead_end || cached < AHEAD_AFTER ||
	    cached == end - first)
		return;
	if (pages->has_thread)
		pthread_join(pages->thread, NULL);
	pages->ahead = first;
	pages->ahead_end = end;
	pages->has_thread = !pthread_create(&pages->thread, NULL, read_ahead, pages);
	pages->is_reading_ahead = pages->has_thread;
}

static void stop_reading_ahead(struct pages *pages)
{
	pthread_mutex_lock(&cache.lock);
	pages->ahead_end = 0;
	pthread_mutex_unlock(&cache.lock);
	if (pages->has_thread)
		pthread_join(pages->thread, NULL);
}

void pages_close(struct pages *pages)
{
	struct page *next;

	stop_reading_ahead(pages);
	store_close_scoped(&pages->file);
	free(pages->last);
	*pages = (struct pages){ 0 };
	guard(&cache.lock);
	for (struct page *page = TAILQ_FIRST(&cache.by_age); page; page = next) {
		next = TAILQ_NEXT(page, age);
		if (page->owner == pages)
			drop(page);
	}
}
