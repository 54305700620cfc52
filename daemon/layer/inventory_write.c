// SPDX-License-Identifier: Apache-2.0
/* Writing an inventory. It takes memory in proportion to the directories on one path. */
#include "layer/inventory.h"

#include <bsd/sys/time.h>
#include <stdio.h>
#include <sys/random.h>

#include "base/array.h"
#include "layer/inventory_format.h"
#include "layer/pages.h"

/* Small files are stored twice, up to this many bytes of them in a layer. */
#define MAX_DATA (256ULL << 20)

struct writer {
	struct pages index, data;
	struct progress *progress;
	uint64_t dev;
	struct timespec sealed;
	char *buffer; /* for a small file or a link's target */
};

/* A record with what follows it. */
struct item {
	char *bytes;
	size_t size;
	uint64_t hash;
};

struct listing {
	struct writer *writer;
	struct item *items;
	size_t count;
};

static struct inventory_record *record_of(const struct item *item)
{
	return (struct inventory_record *)item->bytes;
}

static int item_add(struct item *item, const void *bytes, size_t size)
{
	char *larger = realloc(item->bytes, item->size + size);

	if (!larger)
		return -ENOMEM;
	item->bytes = larger;
	if (size)
		memcpy(larger + item->size, bytes, size);
	item->size += size;
	return 0;
}

static void item_free(struct item *item)
{
	free(item->bytes);
}

static struct inventory_time encode_time(struct timespec time)
{
	return (struct inventory_time){ htole64(time.tv_sec), htole32(time.tv_nsec) };
}

static struct inventory_record encode_attr(const struct attr *attr)
{
	return (struct inventory_record){
		.ino = htole64(attr->ino),
		.size = htole64(attr->size),
		.blocks = htole64(attr->blocks),
		.rdev = htole64(attr->rdev),
		.version = htole64(attr->version),
		.mode = htole32(attr->mode),
		.nlink = htole32(attr->nlink),
		.uid = htole32(attr->uid),
		.gid = htole32(attr->gid),
		.atime = encode_time(attr->atime),
		.mtime = encode_time(attr->mtime),
		.ctime = encode_time(attr->ctime),
		.btime = encode_time(attr->btime),
	};
}

static int add_xattr(struct item *item, struct store_obj *obj, const char *name)
{
	autofree char *value = NULL;
	ssize_t length = store_load_xattr(obj, name, &value);
	uint32_t stored = htole32(length);
	int err;

	if (length < 0)
		return (int)length;
	err = item_add(item, name, strlen(name) + 1) ?: item_add(item, &stored, sizeof(stored));
	return err ?: item_add(item, value, length);
}

static int add_xattrs(struct item *item, struct store_obj *obj)
{
	autofree char *names = NULL;
	ssize_t length = store_load_xattr_names(obj, &names);
	size_t start = item->size;
	int err = length < 0 ? (int)length : 0;

	for (ssize_t at = 0; !err && at < length; at += (ssize_t)strlen(names + at) + 1)
		err = add_xattr(item, obj, names + at);
	record_of(item)->xattrs_size = htole32(item->size - start);
	if (!err && item->size - start > INVENTORY_MAX_XATTRS)
		return -E2BIG;
	return err;
}

static int add_target(struct writer *writer, struct item *item, struct store_obj *obj)
{
	ssize_t length = store_readlink(obj, writer->buffer, UINT16_MAX + 1);

	if (length < 0 || length > UINT16_MAX)
		return length < 0 ? (int)length : -ENAMETOOLONG;
	record_of(item)->target_size = htole16(length);
	return item_add(item, writer->buffer, length);
}

/* A local file is its own cache file, so a copy of it would never be read. */
static bool is_worth_copying(const struct writer *writer, struct store_obj *obj,
			     const struct attr *attr)
{
	return S_ISREG(attr->mode) && attr->size && attr->size <= INVENTORY_SMALL_FILE &&
	       writer->data.length + attr->size <= MAX_DATA && store_traits(obj).is_slow;
}

static int read_start(struct store_obj *obj, void *buffer, size_t size, bool is_whole)
{
	autoclose_file struct store_file *file = NULL;
	/* The client may still have what it wrote, but must not read ahead in a large file. */
	int err = is_whole ? store_open(obj, false, &file) : store_open_uncached(obj, &file);
	ssize_t done = err ?: store_read(file, buffer, size, 0);

	if (done < 0)
		return (int)done;
	return (size_t)done == size ? 0 : -EIO;
}

static int add_bytes(struct writer *writer, struct item *item, struct store_obj *obj, size_t size)
{
	int err = read_start(obj, writer->buffer, size, true);

	if (err)
		return err;
	record_of(item)->body = htole64(writer->data.length);
	record_of(item)->body_size = htole64(size);
	return pages_append(&writer->data, writer->buffer, size);
}

/* All but a directory's listing. */
static int describe(struct writer *writer, const char *name, struct store_obj *obj,
		    const struct attr *attr, struct item *item)
{
	struct inventory_record record = encode_attr(attr);
	int err = writer->progress ? writer->progress->report(writer->progress) : 0;

	if (err)
		return err;
	if (attr->dev != writer->dev)
		return -EXDEV;
	if (timespeccmp(&attr->ctime, &writer->sealed, >))
		writer->sealed = attr->ctime;
	item->hash = inventory_hash(name, strlen(name));
	record.name_size = htole16(strlen(name));
	err = item_add(item, &record, sizeof(record)) ?: item_add(item, name, strlen(name));
	if (!err && S_ISLNK(attr->mode))
		err = add_target(writer, item, obj);
	if (!err && is_worth_copying(writer, obj, attr))
		err = add_bytes(writer, item, obj, attr->size);
	if (!err && S_ISREG(attr->mode) && attr->size > INVENTORY_SMALL_FILE)
		err = read_start(obj, record_of(item)->start, sizeof(record.start), false);
	return err ?: add_xattrs(item, obj);
}

static int visit(void *context, const char *name, struct store_obj *obj, const struct attr *attr)
{
	struct listing *listing = context;
	struct item *item = array_push(&listing->items, &listing->count);
	struct attr fresh = *attr;
	int err = item ? 0 : -ENOMEM;

	/* The client that filled a directory may not know it as the others will. */
	if (!err && S_ISDIR(attr->mode)) {
		store_refresh(obj);
		err = store_stat(obj, &fresh);
	}
	return err ?: describe(listing->writer, name, obj, &fresh, item);
}

static void listing_free(struct listing *listing)
{
	for (size_t i = 0; i < listing->count; i++)
		item_free(&listing->items[i]);
	free(listing->items);
}

static int compare_items(const void *first, const void *second)
{
	const struct item *a = first, *b = second;

	return (a->hash > b->hash) - (a->hash < b->hash);
}

static int write_listing(struct listing *listing, struct item *dir)
{
	struct pages *index = &listing->writer->index;
	uint64_t size = listing->count * sizeof(struct inventory_slot);
	int err = listing->count > UINT32_MAX ? -E2BIG : 0;

	record_of(dir)->body = htole64(index->length);
	record_of(dir)->count = htole32(listing->count);
	if (listing->count)
		qsort(listing->items, listing->count, sizeof(*listing->items), compare_items);
	for (size_t i = 0; !err && i < listing->count; size += listing->items[i++].size) {
		struct inventory_slot slot = { htole64(listing->items[i].hash), htole64(size) };

		err = pages_append(index, &slot, sizeof(slot));
	}
	for (size_t i = 0; !err && i < listing->count; i++)
		err = pages_append(index, listing->items[i].bytes, listing->items[i].size);
	record_of(dir)->body_size = htole64(size);
	return err;
}

/* Subdirectories come first, since their records say where their listings are. */
static int write_dir(struct writer *writer, struct store_obj *dir, struct item *item,
		     unsigned int depth)
{
	cleanup(listing_free) struct listing listing = { .writer = writer };
	uint64_t data = writer->data.length;
	int err = depth > STORE_MAX_DEPTH ? -ELOOP : store_list(dir, visit, &listing);

	record_of(item)->data.offset = htole32(data);
	record_of(item)->data.size = htole32(writer->data.length - data);
	for (size_t i = 0; !err && i < listing.count; i++) {
		const struct inventory_record *record = record_of(&listing.items[i]);
		autoput struct store_obj *child = NULL;
		autofree char *name = NULL;

		if (!S_ISDIR(le32toh(record->mode)))
			continue;
		name = strndup((const char *)(record + 1), le16toh(record->name_size));
		err = name ? store_walk(dir, name, &child) : -ENOMEM;
		err = err ?: write_dir(writer, child, &listing.items[i], depth + 1);
	}
	return err ?: write_listing(&listing, item);
}

static int write_tree(struct writer *writer, struct store_obj *tree)
{
	struct inventory_trailer trailer = { .version = htole32(INVENTORY_VERSION) };
	cleanup(item_free) struct item root = { 0 };
	struct attr attr;
	int err;

	store_refresh(tree);
	err = store_stat(tree, &attr);
	if (err)
		return err;
	writer->dev = attr.dev;
	err = describe(writer, "", tree, &attr, &root) ?: write_dir(writer, tree, &root, 0);
	if (err)
		return err;
	trailer.root = htole64(writer->index.length);
	trailer.sealed = encode_time(writer->sealed);
	memcpy(trailer.magic, INVENTORY_MAGIC, sizeof(trailer.magic));
	return pages_append(&writer->index, root.bytes, root.size) ?:
		       pages_append(&writer->index, &trailer, sizeof(trailer));
}

/* The marker comes first, since it changes the ctime that the inventory must have. */
static int mark(struct store_obj *tree, uint64_t id)
{
	char text[32];
	int length = snprintf(text, sizeof(text), "%d %016jx", INVENTORY_VERSION, (uintmax_t)id);
	int err = store_setxattr(tree, INVENTORY_MARKER, text, length, 0);

	/* A local store may not take it, and no mount would look for it there. */
	if ((err == -EPERM || err == -EOPNOTSUPP) && !store_traits(tree).is_cephfs)
		return 0;
	if (!err && store_traits(tree).buffers_writes)
		err = store_sync_all(tree);
	return err;
}

static void writer_free(struct writer *writer)
{
	pages_close(&writer->index);
	pages_close(&writer->data);
	free(writer->buffer);
}

int inventory_write(struct store_obj *dir, struct store_obj *tree, struct progress *progress)
{
	cleanup(writer_free) struct writer writer = { .progress = progress,
						      .buffer = malloc(INVENTORY_SMALL_FILE) };
	uint64_t id;
	int err;

	if (!writer.buffer)
		return -ENOMEM;
	if (getrandom(&id, sizeof(id), 0) < 0)
		return -errno;
	err = mark(tree, id) ?: pages_create(&writer.index, dir, INVENTORY_INDEX, id);
	err = err ?: pages_create(&writer.data, dir, INVENTORY_DATA, inventory_data_seed(id));
	err = err ?: write_tree(&writer, tree);
	return err ?: pages_finish(&writer.data) ?: pages_finish(&writer.index);
}
