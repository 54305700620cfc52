// SPDX-License-Identifier: Apache-2.0
#include "map.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include "hash.h"
#include "state.h"

#define UPDATE_TRIES 3
#define RETRY_USEC 1000
/* Elements that a sweep looks at before it lets others have the map. */
#define SWEEP_BATCH 256

struct own_key {
	UT_hash_handle hh;
	char bytes[];
};

void map_init(struct map *map, const struct bpf_map *source, struct fusebpf *fb, bool has_leftovers)
{
	*map = (struct map){
		.fd = bpf_map__fd(source),
		.key_size = bpf_map__key_size(source),
		.value_size = bpf_map__value_size(source),
		.fb = fb,
		.next = fb->maps,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.has_leftovers = has_leftovers,
	};
	fb->maps = map;
}

static void forget_own_keys(struct map *map)
{
	struct own_key *key = map->own_keys, *next;

	HASH_CLEAR(hh, map->own_keys);
	for (; key; key = next) {
		next = key->hh.next;
		free(key);
	}
}

void map_free(struct map *map)
{
	forget_own_keys(map);
}

/* Elements come from a small per-CPU cache, which the kernel refills a moment later. */
static bool is_transient(int err)
{
	return err == -ENOMEM || err == -EBUSY;
}

/* Under map.lock, as are all the static functions that follow. */
static void delete_element(struct map *map, const void *key)
{
	/* No giving up: a directory that stayed complete without its names would hide them. */
	while (is_transient(bpf_map_delete_elem(map->fd, key)))
		usleep(RETRY_USEC);
}

static int update_element(struct map *map, const void *key, const void *value, __u64 flags)
{
	int err;

	/* Each map has its own allocator, so only its own freed elements can come back. */
	if (map->freed)
		drain_wait(&map->fb->drain);
	for (int tries = 1;; tries++) {
		err = bpf_map_update_elem(map->fd, key, value, flags);
		if (!is_transient(err) || tries == UPDATE_TRIES)
			break;
		usleep(RETRY_USEC);
	}
	map->freed = flags == BPF_EXIST;
	return err;
}

static bool is_own(struct map *map, const void *key)
{
	struct own_key *own;

	HASH_FIND(hh, map->own_keys, key, map->key_size, own);
	return own;
}

/* No leftover has the key afterwards, and the sweep passes it over. */
static int claim_key(struct map *map, const void *key)
{
	struct own_key *own;

	if (is_own(map, key))
		return 0;
	own = malloc(sizeof(*own) + map->key_size);
	if (!own)
		return -ENOMEM;
	memcpy(own->bytes, key, map->key_size);
	HASH_ADD_KEYPTR(hh, map->own_keys, own->bytes, map->key_size, own);
	if (!own->hh.tbl) {
		free(own);
		return -ENOMEM;
	}
	delete_element(map, key);
	return 0;
}

static int delete_leftovers(struct map *map, char *keys, uint32_t count)
{
	uint32_t leftovers = 0;

	for (size_t i = 0; i < count; i++) {
		const char *key = keys + i * map->key_size;

		if (!is_own(map, key))
			memmove(keys + (size_t)leftovers++ * map->key_size, key, map->key_size);
	}
	return leftovers ? bpf_map_delete_batch(map->fd, keys, &leftovers, NULL) : 0;
}

/* No program looks at a map while it has leftovers, so they may go in any order. */
static int sweep_batch(struct map *map)
{
	char *keys = calloc(SWEEP_BATCH, (size_t)map->key_size + map->value_size);
	uint32_t count = SWEEP_BATCH, next_bucket;
	bool is_last;
	int err;

	if (!keys)
		return -ENOMEM;
	err = bpf_map_lookup_batch(map->fd, &map->swept_buckets, &next_bucket, keys,
				   keys + (size_t)SWEEP_BATCH * map->key_size, &count, NULL);
	is_last = err == -ENOENT;
	if (!err || is_last)
		err = delete_leftovers(map, keys, count);
	free(keys);
	if (err)
		return err;
	if (is_last) {
		map->has_leftovers = false;
		forget_own_keys(map);
	} else {
		map->swept_buckets = next_bucket;
	}
	return 0;
}

static int insert_among_leftovers(struct map *map, const void *key, const void *value)
{
	int err;

	slots_stop_inherited(map->fb);
	err = claim_key(map, key);
	while (!err) {
		err = update_element(map, key, value, BPF_NOEXIST);
		if (err != -E2BIG || !map->has_leftovers)
			break;
		err = sweep_batch(map);
	}
	return err;
}

int map_insert(struct map *map, const void *key, const void *value)
{
	int err;

	pthread_mutex_lock(&map->lock);
	if (map->has_leftovers)
		err = insert_among_leftovers(map, key, value);
	else
		err = update_element(map, key, value, BPF_NOEXIST);
	pthread_mutex_unlock(&map->lock);
	return err;
}

int map_replace(struct map *map, const void *key, const void *value)
{
	int err;

	pthread_mutex_lock(&map->lock);
	err = update_element(map, key, value, BPF_EXIST);
	pthread_mutex_unlock(&map->lock);
	return err;
}

void map_delete(struct map *map, const void *key)
{
	pthread_mutex_lock(&map->lock);
	delete_element(map, key);
	map->freed = true;
	pthread_mutex_unlock(&map->lock);
}

int map_sweep(struct map *map)
{
	bool is_done = false;
	int err = 0;

	slots_stop_inherited(map->fb);
	while (!err && !is_done) {
		pthread_mutex_lock(&map->lock);
		is_done = !map->has_leftovers;
		if (!is_done)
			err = sweep_batch(map);
		pthread_mutex_unlock(&map->lock);
		/* Or it would take the lock again before a publisher that waits for it has woken. */
		sched_yield();
	}
	return err;
}
