// SPDX-License-Identifier: Apache-2.0
/* One thread finds the files, which reads their directories. Then several load them. */
#include "image/warm.h"

#include <string.h>
#include <sys/param.h>

#include "base/array.h"
#include "image/backing.h"
#include "image/data.h"
#include "image/internal.h"
#include "image/publish.h"

#define LOADERS 8
#define STEP (32ULL << 20)
#define POLL_US 10000
#define MAX_LINKS 40
#define MIB(bytes) ((double)(bytes) / (1 << 20))

struct warming {
	struct image *image;
	const struct warm_request *request;
	struct progress *progress;
	uint64_t *files; /* ids */
	size_t count;
	atomic_size_t next;
	_Atomic uint64_t files_done, bytes_done;
	atomic_bool cancelled;

	pthread_mutex_t lock;
	struct error *error; /* lock */
	int err; /* lock; the first */
};

static void fail(struct warming *warming, const char *path, int err)
{
	guard(&warming->lock);
	if (!warming->err && err == -ENOBUFS)
		warming->err = error_set(warming->error, err, "%.600s: no room in the cache", path);
	else if (!warming->err)
		warming->err = error_errno(warming->error, err, "%.600s", path);
}

static void fail_at(struct warming *warming, const struct image_entry *entry, int err)
{
	autofree char *path = image_path(warming->image, entry);

	fail(warming, path && *path ? path : "/", err);
}

static int read_link(struct image *image, const struct image_entry *link, char target[PATH_MAX])
{
	autoput struct store_obj *obj = NULL;
	int err = image_open(image, link, &obj) ?: store_read_target(obj, target);

	if (err)
		return err;
	if (image->stack->fb)
		publish_target(image, link, target);
	return 0;
}

static int step(struct image *image, const char *name, const struct image_entry **at)
{
	const struct image_entry *dir = *at;
	int err = image_fill(image, dir);

	if (err || !*name || !strcmp(name, "."))
		return err;
	if (!strcmp(name, "..")) {
		*at = image_parent(image, dir);
		return 0;
	}
	err = image_find(image, dir, name, at);
	if (!err)
		err = *at ? image_load_attr(image, *at) : -ENOENT;
	if (!err && image->stack->fb)
		publish_lookup(image, dir, name, *at);
	return err;
}

/* As in a container, the image's root is the root. */
static int resolve(struct image *image, const char *path, unsigned int *links,
		   const struct image_entry **at)
{
	autofree char *copy = strdup(path), *target = malloc(PATH_MAX);
	int err = copy && target ? 0 : -ENOMEM;

	if (*path == '/')
		*at = image_root(image);
	for (char *rest = copy; rest && !err;) {
		const struct image_entry *dir = *at;

		err = step(image, strsep(&rest, "/"), at);
		if (err || !S_ISLNK((*at)->attr.mode))
			continue;
		err = ++*links > MAX_LINKS ? -ELOOP : read_link(image, *at, target);
		*at = dir;
		err = err ?: resolve(image, target, links, at);
	}
	return err;
}

/* Only an error that ends the whole job is returned. */
static int collect(struct warming *warming, const struct image_entry *entry)
{
	struct image *image = warming->image;
	uint64_t *slot;
	int err;

	if (S_ISREG(entry->attr.mode) || S_ISLNK(entry->attr.mode)) {
		slot = array_push(&warming->files, &warming->count);
		if (slot)
			*slot = entry->id;
		return slot ? 0 : -ENOMEM;
	}
	if (!S_ISDIR(entry->attr.mode))
		return 0;
	err = image_fill(image, entry);
	if (err) {
		fail_at(warming, entry, err);
		return 0;
	}
	warming->progress->files = warming->count;
	err = warming->progress->report(warming->progress);
	for (uint32_t i = 0; !err && i < entry->child_count; i++)
		err = collect(warming, image_entry(image, image_children(image, entry)[i].id));
	if (!err && image->stack->fb) {
		publish_lookup(image, entry, "", NULL);
		publish_listing(image, entry, 0, entry->child_count);
		publish_entry(image, entry);
	}
	return err;
}

static int collect_paths(struct warming *warming)
{
	autofree char *paths = strdup(warming->request->paths);
	int err = paths ? 0 : -ENOMEM;

	for (char *rest = paths; rest && !err;) {
		const struct image_entry *entry = image_root(warming->image);
		const char *path = strsep(&rest, "\n");
		unsigned int links = 0;

		if (!*path)
			continue;
		err = resolve(warming->image, path, &links, &entry);
		if (err)
			fail(warming, path, err);
		err = err ? 0 : collect(warming, entry);
	}
	return err;
}

static int compare_ids(const void *first, const void *second)
{
	const uint64_t *a = first, *b = second;

	return (*a > *b) - (*a < *b);
}

/* Count each file once, and return the room that they take. */
static uint64_t add_up(struct warming *warming)
{
	uint64_t cost = 0;
	size_t kept = 0;

	if (warming->count)
		qsort(warming->files, warming->count, sizeof(*warming->files), compare_ids);
	for (size_t i = 0; i < warming->count; i++) {
		const struct image_entry *entry = image_entry(warming->image, warming->files[i]);
		struct cache_source source = data_last_source(warming->image, entry);

		if (kept && warming->files[kept - 1] == entry->id)
			continue;
		warming->files[kept++] = entry->id;
		if (!S_ISREG(entry->attr.mode))
			continue;
		warming->progress->bytes += entry->attr.size;
		cost += cache_cost(&source);
	}
	warming->progress->files = warming->count = kept;
	return cost;
}

static int load_file(struct warming *warming, const struct image_entry *entry)
{
	struct image *image = warming->image;
	char target[PATH_MAX];

	if (entry->damaged)
		return -EIO;
	if (S_ISLNK(entry->attr.mode))
		return read_link(image, entry, target);
	for (uint64_t at = 0; at < entry->attr.size; at += STEP) {
		uint64_t size = MIN(STEP, entry->attr.size - at);
		int err = warming->cancelled ? -ECANCELED : image_load(image, entry, size, at);

		if (err)
			return err;
		warming->bytes_done += size;
	}
	if (image->stack->fb)
		publish_entry(image, entry);
	else
		backing_classify(image, entry);
	return 0;
}

static void *run_loader(void *argument)
{
	struct warming *warming = argument;

	for (size_t i; !warming->cancelled && (i = warming->next++) < warming->count;) {
		const struct image_entry *entry = image_entry(warming->image, warming->files[i]);
		int err = load_file(warming, entry);

		if (err)
			fail_at(warming, entry, err);
		else
			warming->files_done++;
	}
	return NULL;
}

static int report(struct warming *warming)
{
	warming->progress->files_done = warming->files_done;
	warming->progress->bytes_done = warming->bytes_done;
	return warming->progress->report(warming->progress);
}

static int load_all(struct warming *warming)
{
	pthread_t threads[LOADERS];
	size_t count = 0;
	int err = 0;

	while (count < LOADERS && !pthread_create(&threads[count], NULL, run_loader, warming))
		count++;
	if (!count)
		return -EAGAIN;
	while (count) {
		if (pthread_tryjoin_np(threads[count - 1], NULL))
			usleep(POLL_US);
		else
			count--;
		err = err ?: report(warming);
		warming->cancelled = err;
	}
	return err;
}

int warm_image(struct image *image, const struct warm_request *request, struct progress *progress,
	       struct error *error)
{
	struct warming warming = { image, request, progress, .lock = PTHREAD_MUTEX_INITIALIZER,
				   .error = error };
	int err = collect_paths(&warming);
	autofree uint64_t *files = warming.files;
	uint64_t cost = err ? 0 : add_up(&warming);

	if (cost > request->room)
		return error_set(error, -EFBIG,
				 "the files take %.1f MiB, and the cache holds %.1f (cache_size)",
				 MIB(cost), MIB(request->room));
	err = err ?: load_all(&warming);
	return err ? error_errno(error, err, "cannot load the files") : warming.err;
}
