// SPDX-License-Identifier: Apache-2.0
/*
 * Setting the marker is the only step that changes a stored map. It names a map file and a length,
 * so whatever a crash leaves past that length, or under the file's other name, means nothing.
 */
#include "layer/blocks.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/random.h>
#include <xxhash.h>

static_assert(MARKER_MAX_LIMIT == BLOCKMAP_MAX_BLOCKS * BLOCKMAP_BLOCK_SIZE, "a map covers it");

#define BLOCK BLOCKMAP_BLOCK_SIZE
/* ext4 has one block for all of a file's xattrs, and most of that should stay the user's. */
#define MARKER_ROOM 1024
#define BUFFER_SIZE (64UL << 10)
/* A map file is written afresh once it is this much longer than twice what it needs. */
#define SLACK (64UL << 10)

static void blocks_drop(struct blocks **blocks)
{
	blocks_free(*blocks);
}

void blocks_free(struct blocks *blocks)
{
	if (!blocks)
		return;
	blockmap_destroy(&blocks->held);
	blockmap_destroy(&blocks->recent);
	free(blocks);
}

static int allocate(uint64_t limit, const struct blocks_head *head, struct blocks **out)
{
	*out = malloc(sizeof(**out));
	if (!*out)
		return -ENOMEM;
	**out = (struct blocks){ .limit = limit, .head = *head };
	return blockmap_init(&(*out)->held, howmany(limit, BLOCK)) ?:
		       blockmap_init(&(*out)->recent, howmany(limit, BLOCK));
}

int blocks_new(uint64_t limit, const struct stamp *stamp, struct blocks **out)
{
	struct blocks_head head = { .limit = limit, .stamp = *stamp };
	cleanup(blocks_drop) struct blocks *blocks = NULL;
	int err;

	if (getrandom(&head.file, sizeof(head.file), 0) != sizeof(head.file))
		return -EIO;
	err = allocate(limit, &head, &blocks);
	if (!err)
		*out = take(&blocks);
	return err;
}

struct map_name {
	char text[MARKER_HEX_SIZE + 1];
};

static struct map_name name_of(uint64_t file)
{
	struct map_name name;

	snprintf(name.text, sizeof(name.text), "%016jx", (uintmax_t)file);
	return name;
}

/* Of whole lines. */
static uint64_t sum_of(const char *text, size_t length)
{
	uint64_t sum = 0;

	for (const char *end = text + length, *next; text < end; text = next) {
		next = (const char *)rawmemchr(text, '\n') + 1;
		sum += XXH3_64bits(text, next - text);
	}
	return sum;
}

static int parse_lines(struct blockmap *map, const char *text, size_t length)
{
	int err = 0;

	for (const char *end = text + length, *newline; !err && text < end; text = newline + 1) {
		newline = memchr(text, '\n', end - text);
		if (!newline)
			return -EBADMSG;
		err = blockmap_parse(map, text, newline - text);
	}
	return err;
}

static int read_items(struct blocks *blocks, struct store_file *file)
{
	autofree char *text = malloc(BUFFER_SIZE);
	uint64_t sum = 0;

	if (!text)
		return -ENOMEM;
	for (uint64_t at = 0; at < blocks->head.length;) {
		ssize_t done =
			store_read(file, text, MIN(BUFFER_SIZE, blocks->head.length - at), at);
		const char *last = done > 0 ? memrchr(text, '\n', done) : NULL;
		int err;

		if (!last)
			return done < 0 ? (int)done : -EBADMSG;
		done = last + 1 - text;
		err = parse_lines(&blocks->held, text, done);
		if (err)
			return err;
		sum += sum_of(text, done);
		at += done;
	}
	return sum == blocks->head.sum ? 0 : -EBADMSG;
}

static int read_map_file(struct blocks *blocks, const struct layer *layer)
{
	autoput struct store_obj *maps = NULL, *obj = NULL;
	autoclose_file struct store_file *file = NULL;
	struct attr attr;
	int err;

	err = store_walk(layer->root, PATH_MAPS, &maps) ?:
		      store_walk(maps, name_of(blocks->head.file).text, &obj);
	err = err ?: store_stat(obj, &attr);
	if (err == -ENOENT || err == -ENOTDIR || err == -ELOOP || (!err && !S_ISREG(attr.mode)))
		return -EBADMSG;
	return err ?: store_open(obj, false, &file) ?: read_items(blocks, file);
}

/* Returns the length of @text, which the caller frees. */
static ssize_t read_marker(const struct layer *layer, struct store_obj *obj,
			   struct blocks_head *head, char **text)
{
	ssize_t length = layer_get_mark(layer, obj, MARK_BLOCKS, text);

	return length < 0 || marker_parse_blocks(*text, length, head) ? length : -EBADMSG;
}

int blocks_load(const struct layer *layer, struct store_obj *obj, uint64_t size,
		struct blocks **out)
{
	cleanup(blocks_drop) struct blocks *blocks = NULL;
	autofree char *text = NULL;
	struct blocks_head head;
	ssize_t length = read_marker(layer, obj, &head, &text);
	int err;

	if (length < 0)
		return length == -ENODATA ? -EBADMSG : (int)length;
	length -= MARKER_BLOCKS_SIZE;
	err = allocate(MIN(head.limit, size), &head, &blocks);
	err = err ?: parse_lines(&blocks->held, text + MARKER_BLOCKS_SIZE, length);
	err = err ?: parse_lines(&blocks->recent, text + MARKER_BLOCKS_SIZE, length);
	if (!err && head.length)
		err = read_map_file(blocks, layer);
	if (err)
		return err;
	length = store_getxattr(obj, layer_mark_name(layer, MARK_PROOF).text, NULL, 0);
	if (length < 0 && length != -ENODATA)
		return (int)length;
	blocks->needs_stamp = length < 0;
	blocks->stored = true;
	*out = take(&blocks);
	return 0;
}

uint64_t blocks_run(const struct blocks *blocks, uint64_t offset, uint64_t end, bool *own)
{
	uint64_t borrowable = MIN(end, blocks->limit), stop;

	*own = true;
	if (offset >= borrowable)
		return end;
	stop = blockmap_run(&blocks->held, offset / BLOCK, howmany(borrowable, BLOCK), own) * BLOCK;
	if (stop < borrowable)
		return stop;
	return *own ? end : borrowable;
}

/* It looks at one block before it asks for the end of a run, which may be far away. */
static bool owns(const struct blocks *blocks, uint64_t offset)
{
	bool own;

	blocks_run(blocks, offset, offset + 1, &own);
	return own;
}

int blocks_add(struct blocks *blocks, uint64_t offset, uint64_t end)
{
	int err = 0;

	for (uint64_t next; !err && offset < end; offset = next) {
		bool own;

		next = blocks_run(blocks, offset, end, &own);
		if (own)
			continue;
		blocks->grown = true;
		/* In this order, whatever readers see is also saved. */
		err = blockmap_add(&blocks->recent, offset / BLOCK, howmany(next, BLOCK)) ?:
			      blockmap_add(&blocks->held, offset / BLOCK, howmany(next, BLOCK));
	}
	return err;
}

bool blocks_is_complete(struct blocks *blocks)
{
	bool own;

	if (owns(blocks, blocks->own_until))
		blocks->own_until = blocks_run(blocks, blocks->own_until, blocks->limit, &own);
	return blocks->own_until >= blocks->limit;
}

bool blocks_is_limit_stored(const struct blocks *blocks)
{
	return blocks->stored && blocks->head.limit == blocks->limit;
}

/* @items may be NULL. */
static int set_marker(const struct layer *layer, struct store_obj *obj,
		      const struct blocks_head *head, const struct blockmap *items)
{
	char text[MARKER_ROOM], more[BLOCKMAP_ITEM_MAX + 1];
	size_t length = MARKER_BLOCKS_SIZE;
	uint64_t unit = 0;

	marker_format_blocks(head, text);
	if (items) {
		length += blockmap_format(items, &unit, text + length, sizeof(text) - length);
		if (blockmap_format(items, &unit, more, sizeof(more)))
			return -E2BIG;
	}
	return store_setxattr(obj, layer_mark_name(layer, MARK_BLOCKS).text, text, length, 0);
}

static int save_head(struct blocks *blocks, const struct layer *layer, struct store_obj *obj,
		     struct blocks_head head, const struct blockmap *items)
{
	/* overlayfs refuses this value, where it would otherwise show the origin's bytes. */
	int err = blocks->stored ? 0 : layer_set_mark(layer, obj, MARK_METACOPY, METACOPY_PARTIAL);

	head.limit = blocks->limit;
	err = err ?: set_marker(layer, obj, &head, items);
	if (!err) {
		blocks->head = head;
		blocks->stored = true;
	}
	return err;
}

int blocks_save(struct blocks *blocks, const struct layer *layer, struct store_obj *obj)
{
	int err = save_head(blocks, layer, obj, blocks->head, &blocks->recent);

	if (!err)
		blocks->grown = false;
	return err;
}

static int remove_map_file(struct store_obj *maps, uint64_t file)
{
	int err = store_remove(maps, name_of(file).text, false);

	return err == -ENOENT ? 0 : err;
}

/* Add @items to the file that @head names, and count them there. */
static int append_items(struct store_obj *maps, struct blocks_head *head,
			const struct blockmap *items)
{
	const struct attr attr = { .mode = S_IFREG | S_IRUSR | S_IWUSR,
				   .uid = geteuid(),
				   .gid = getegid() };
	autoclose_file struct store_file *file = NULL;
	autofree char *text = malloc(BUFFER_SIZE);
	autoput struct store_obj *obj = NULL;
	uint64_t unit = 0;
	size_t length;
	int err;

	if (!text)
		return -ENOMEM;
	if (head->length)
		err = store_walk(maps, name_of(head->file).text, &obj);
	else
		err = remove_map_file(maps, head->file) ?:
			      store_create(maps, name_of(head->file).text, &attr, NULL, &obj);
	err = err ?: store_open(obj, true, &file);
	while (!err && (length = blockmap_format(items, &unit, text, BUFFER_SIZE))) {
		err = store_write_all(file, text, length, head->length);
		head->length += length;
		head->sum += sum_of(text, length);
	}
	return err ?: store_order_writes(file, false);
}

int blocks_spill(struct blocks *blocks, const struct layer *layer, struct store_obj *obj,
		 struct store_obj *maps)
{
	struct blocks_head head = blocks->head;
	bool afresh = head.length > 2 * blockmap_text_bound(&blocks->held) + SLACK;
	/* The marker names the file before that is made, so that a crash cannot orphan it. */
	int err = blocks->stored ? 0 : save_head(blocks, layer, obj, head, NULL);

	if (afresh)
		head = (struct blocks_head){ .stamp = head.stamp, .file = head.file ^ 1 };
	err = err ?: append_items(maps, &head, afresh ? &blocks->held : &blocks->recent);
	err = err ?: save_head(blocks, layer, obj, head, NULL);
	if (err)
		return err;
	blockmap_clear(&blocks->recent);
	blocks->grown = false;
	/* If this fails, the old file goes later. */
	if (afresh)
		remove_map_file(maps, head.file ^ 1);
	return 0;
}

/* @maps stays NULL if @obj can have no map file. */
static int find_maps(const struct layer *layer, struct store_obj *obj, struct blocks_head *head,
		     struct store_obj **maps)
{
	autofree char *text = NULL;
	ssize_t length = read_marker(layer, obj, head, &text);
	int err = length < 0 ? (int)length : store_walk(layer->root, PATH_MAPS, maps);

	return err == -ENODATA || err == -EBADMSG || err == -ENOENT ? 0 : err;
}

int blocks_retire(const struct layer *layer, struct store_obj *obj)
{
	autoput struct store_obj *maps = NULL;
	struct blocks_head head;
	int err = find_maps(layer, obj, &head, &maps);

	if (err || !maps)
		return err;
	if (head.length) {
		head.limit = head.length = head.sum = 0;
		err = set_marker(layer, obj, &head, NULL);
	}
	return err ?: remove_map_file(maps, head.file) ?: remove_map_file(maps, head.file ^ 1);
}

int blocks_remove_file(const struct layer *layer, struct store_obj *dir, const char *name)
{
	autoput struct store_obj *obj = NULL, *maps = NULL;
	struct blocks_head head;
	struct attr attr;
	int err = store_walk(dir, name, &obj) ?: store_stat(obj, &attr);

	/* A map file that stays only takes up room, which is no reason to keep the file. */
	if (!err && S_ISREG(attr.mode) && attr.nlink == 1 && !find_maps(layer, obj, &head, &maps) &&
	    maps) {
		remove_map_file(maps, head.file);
		remove_map_file(maps, head.file ^ 1);
	}
	return err ?: store_remove_tree(dir, name);
}
