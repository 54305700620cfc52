// SPDX-License-Identifier: Apache-2.0
/* Published contents: bytes in the maps, or a backing file and which of its blocks are filled. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <utlist.h>

#include "hash.h"
#include "state.h"

static_assert(FUSEBPF_BLOCK_SIZE == 1 << BLOCK_SHIFT, "the program counts in the same blocks");
static_assert(FUSEBPF_INLINE_MAX <= DATA_HEAD_SIZE + TAIL_SIZE(TAIL_CLASSES - 1),
	      "a head and one tail hold any inline content");

struct known_group {
	struct group_key key;
	struct group value;
	UT_hash_handle hh;
};

struct content {
	struct data_key key;
	enum data_kind kind;
	uint32_t backing_id;
	struct map *tail; /* the map that holds its tail, if any */
	struct known_group *groups;
	struct data_pool *pool; /* the pool that it is a member of, if any */
	uint64_t charge; /* to @pool */
	struct content *prev, *next; /* in @pool */
	UT_hash_handle hh;
};

static void pool_charge(struct data_pool *pool, struct content *content, uint64_t amount)
{
	if (!content->pool)
		DL_APPEND(pool->members, content);
	content->pool = pool;
	content->charge += amount;
	pool->used += amount;
}

static void pool_leave(struct content *content)
{
	if (!content->pool)
		return;
	DL_DELETE(content->pool->members, content);
	content->pool->used -= content->charge;
	content->pool = NULL;
	content->charge = 0;
}

static struct content *content_find(struct data_table *table, struct fusebpf_data_id id)
{
	struct data_key key = { id.space, id.object };
	struct content *content;

	HASH_FIND(hh, table->contents, &key, sizeof(key), content);
	return content;
}

/* With no @map, only the memory is freed. */
static void content_clear_groups(struct content *content, struct map *map)
{
	struct known_group *group, *next;

	HASH_ITER(hh, content->groups, group, next) {
		if (map)
			map_delete(map, &group->key);
		HASH_DEL(content->groups, group);
		free(group);
	}
}

/*
 * The head goes first. A new tail for the same id then waits, in map_insert(), for the programs
 * that hold the old head.
 */
static void content_remove(struct fusebpf *fb, struct content *content)
{
	struct data_table *table = &fb->data;

	map_delete(&table->map, &content->key);
	if (content->tail)
		map_delete(content->tail, &content->key);
	content_clear_groups(content, &table->groups);
	if (content->backing_id)
		hook_close_backing(&fb->hook, content->backing_id);
	pool_leave(content);
	HASH_DEL(table->contents, content);
	free(content);
}

static void content_evict(struct fusebpf *fb, struct content *content)
{
	content_remove(fb, content);
	fb->evictions++;
}

/* Evict any member but @keep until @amount fits. */
static int pool_make_room(struct fusebpf *fb, struct data_pool *pool, uint64_t amount,
			  const struct content *keep)
{
	while (pool->used + amount > pool->limit) {
		struct content *oldest = pool->members;

		if (oldest && oldest == keep)
			oldest = oldest->next;
		if (!oldest)
			return -E2BIG;
		content_evict(fb, oldest);
	}
	return 0;
}

static struct content *content_new(struct fusebpf *fb, struct fusebpf_data_id id,
				   enum data_kind kind)
{
	struct data_table *table = &fb->data;
	struct content *content;

	if (HASH_COUNT(table->contents) == table->limit)
		content_evict(fb, table->contents);
	content = calloc(1, sizeof(*content));
	if (!content)
		return NULL;
	content->key = (struct data_key){ id.space, id.object };
	content->kind = kind;
	HASH_ADD(hh, table->contents, key, sizeof(content->key), content);
	if (!content->hh.tbl) {
		free(content);
		return NULL;
	}
	return content;
}

static unsigned int tail_class(size_t size)
{
	unsigned int index = 0;

	while (DATA_HEAD_SIZE + TAIL_SIZE(index) < size)
		index++;
	return index;
}

/* Inline bytes are charged with the memory that the kernel takes for them. */
static uint64_t inline_cost(size_t size)
{
	return DATA_SLAB + (size > DATA_HEAD_SIZE ? TAIL_SLAB(tail_class(size)) : 0);
}

static int insert_bytes(struct data_table *table, struct content *content, const char *bytes,
			size_t size)
{
	struct data value = { .kind = DATA_INLINE, .size = size };

	if (size > DATA_HEAD_SIZE) {
		struct tail_4k tail = {};
		int err;

		memcpy(tail.bytes, bytes + DATA_HEAD_SIZE, size - DATA_HEAD_SIZE);
		content->tail = &table->tails[tail_class(size)];
		err = map_insert(content->tail, &content->key, &tail);
		if (err)
			return err;
	}
	memcpy(value.head, bytes, MIN(size, DATA_HEAD_SIZE));
	return map_insert(&table->map, &content->key, &value);
}

static int publish_bytes(struct fusebpf *fb, struct fusebpf_data_id id, const void *bytes,
			 size_t size)
{
	struct data_table *table = &fb->data;
	struct content *content = content_find(table, id);
	int err;

	if (content && content->kind != DATA_PARTIAL_FILE)
		return 0;
	if (content)
		content_remove(fb, content);
	err = pool_make_room(fb, &table->inline_bytes, inline_cost(size), NULL);
	if (err)
		return err;
	content = content_new(fb, id, DATA_INLINE);
	if (!content)
		return -ENOMEM;
	pool_charge(&table->inline_bytes, content, inline_cost(size));
	err = insert_bytes(table, content, bytes, size);
	if (err)
		content_remove(fb, content);
	return err;
}

int fusebpf_publish_bytes(struct fusebpf *fb, struct fusebpf_data_id id, const void *bytes,
			  size_t size)
{
	int err;

	if (!fb)
		return -EOPNOTSUPP;
	/* The node's size says all there is to say. */
	if (!size)
		return 0;
	if (size > FUSEBPF_INLINE_MAX || inline_cost(size) > fb->data.inline_bytes.limit)
		return -E2BIG;
	pthread_mutex_lock(&fb->data.lock);
	err = publish_bytes(fb, id, bytes, size);
	pthread_mutex_unlock(&fb->data.lock);
	return err;
}

static int file_new(struct fusebpf *fb, struct fusebpf_data_id id, int fd, enum data_kind kind,
		    struct content **out)
{
	int backing_id = hook_open_backing(&fb->hook, fd);
	struct data value = { .kind = kind, .backing_id = backing_id };
	struct content *content;
	int err;

	if (backing_id < 0)
		return backing_id;
	content = content_new(fb, id, kind);
	if (!content) {
		hook_close_backing(&fb->hook, backing_id);
		return -ENOMEM;
	}
	content->backing_id = backing_id;
	err = map_insert(&fb->data.map, &content->key, &value);
	if (err)
		content_remove(fb, content);
	else
		*out = content;
	return err;
}

static int file_set_whole(struct data_table *table, struct content *content)
{
	struct data value = { .kind = DATA_FILE, .backing_id = content->backing_id };
	int err = map_replace(&table->map, &content->key, &value);

	if (err)
		return err;
	content->kind = DATA_FILE;
	content_clear_groups(content, &table->groups);
	pool_leave(content);
	return 0;
}

static int group_add(struct fusebpf *fb, struct content *content, struct group_key key,
		     uint64_t filled)
{
	struct data_table *table = &fb->data;
	struct known_group *group;
	int err;

	err = pool_make_room(fb, &table->group_entries, 1, content);
	if (err)
		return err;
	group = malloc(sizeof(*group));
	if (!group)
		return -ENOMEM;
	group->key = key;
	group->value.filled = filled;
	err = map_insert(&table->groups, &key, &group->value);
	if (err)
		goto free_group;
	HASH_ADD(hh, content->groups, key, sizeof(key), group);
	if (!group->hh.tbl) {
		err = -ENOMEM;
		goto delete_group;
	}
	pool_charge(&table->group_entries, content, 1);
	return 0;

delete_group:
	map_delete(&table->groups, &key);
free_group:
	free(group);
	return err;
}

static int group_fill(struct fusebpf *fb, struct content *content, uint64_t index, uint64_t mask)
{
	struct group_key key = { content->backing_id, index };
	struct known_group *group;
	struct group value;
	int err;

	HASH_FIND(hh, content->groups, &key, sizeof(key), group);
	if (!group)
		return group_add(fb, content, key, mask);
	value.filled = group->value.filled | mask;
	if (value.filled == group->value.filled)
		return 0;
	err = map_replace(&fb->data.groups, &key, &value);
	if (!err)
		group->value = value;
	return err;
}

static int file_fill(struct fusebpf *fb, struct content *content, uint64_t offset, uint64_t length)
{
	uint64_t first = offset >> BLOCK_SHIFT, last = (offset + length - 1) >> BLOCK_SHIFT;
	int err = 0;

	if (last / GROUP_BLOCKS - first / GROUP_BLOCKS >= fb->data.group_entries.limit)
		return -E2BIG;
	for (uint64_t index = first / GROUP_BLOCKS; index <= last / GROUP_BLOCKS && !err; index++)
		err = group_fill(fb, content, index, group_mask(index, first, last));
	return err;
}

int fusebpf_publish_file(struct fusebpf *fb, struct fusebpf_data_id id, int fd, uint64_t offset,
			 uint64_t length)
{
	struct data_table *table;
	bool whole = length == UINT64_MAX;
	struct content *content;
	int err = 0;

	if (offset % FUSEBPF_BLOCK_SIZE || offset > UINT64_MAX - length)
		return -EINVAL;
	if (!fb)
		return -EOPNOTSUPP;
	table = &fb->data;
	if (!length)
		return 0;
	pthread_mutex_lock(&table->lock);
	content = content_find(table, id);
	if (!content)
		err = file_new(fb, id, fd, whole ? DATA_FILE : DATA_PARTIAL_FILE, &content);
	if (!err && content->kind == DATA_PARTIAL_FILE) {
		if (whole)
			err = file_set_whole(table, content);
		else
			err = file_fill(fb, content, offset, length);
	}
	pthread_mutex_unlock(&table->lock);
	return err;
}

int32_t fusebpf_get_backing(struct fusebpf *fb, struct fusebpf_data_id id)
{
	struct content *content;
	int32_t backing_id;

	if (!fb)
		return 0;
	pthread_mutex_lock(&fb->data.lock);
	content = content_find(&fb->data, id);
	backing_id = content && content->kind == DATA_FILE ? (int32_t)content->backing_id : 0;
	pthread_mutex_unlock(&fb->data.lock);
	return backing_id;
}

void fusebpf_drop_data(struct fusebpf *fb, struct fusebpf_data_id id)
{
	struct content *content;

	if (!fb)
		return;
	pthread_mutex_lock(&fb->data.lock);
	content = content_find(&fb->data, id);
	if (content)
		content_remove(fb, content);
	pthread_mutex_unlock(&fb->data.lock);
}

void fusebpf_drop_space(struct fusebpf *fb, uint64_t space)
{
	struct content *content, *next;

	if (!fb)
		return;
	pthread_mutex_lock(&fb->data.lock);
	HASH_ITER(hh, fb->data.contents, content, next)
		if (content->key.space == space)
			content_remove(fb, content);
	pthread_mutex_unlock(&fb->data.lock);
}

uint64_t fusebpf_last_use(struct fusebpf *fb, struct fusebpf_data_id id)
{
	struct data_key key = { id.space, id.object };

	if (!fb)
		return 0;
	return __atomic_load_n(&fb->last_uses[use_index(&key)].jiffies, __ATOMIC_RELAXED);
}

void data_set_limits(struct fusebpf *fb, size_t limit, uint64_t inline_bytes)
{
	struct data_table *table = &fb->data;

	pthread_mutex_lock(&table->lock);
	table->limit = limit;
	table->inline_bytes.limit = inline_bytes;
	while (HASH_COUNT(table->contents) > limit)
		content_evict(fb, table->contents);
	pool_make_room(fb, &table->inline_bytes, 0, NULL);
	pthread_mutex_unlock(&table->lock);
}

void data_free(struct data_table *table)
{
	struct content *content, *next;

	HASH_ITER(hh, table->contents, content, next) {
		content_clear_groups(content, NULL);
		HASH_DEL(table->contents, content);
		free(content);
	}
}
