// SPDX-License-Identifier: Apache-2.0
#include "map.h"

#include <errno.h>
#include <unistd.h>
#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include "drain.h"

#define UPDATE_TRIES 3
#define RETRY_USEC 1000

void map_init(struct map *map, const struct bpf_map *source, struct drain *drain)
{
	*map = (struct map){
		.fd = bpf_map__fd(source),
		.drain = drain,
		.lock = PTHREAD_MUTEX_INITIALIZER,
	};
}

/* Elements come from a small per-CPU cache, which the kernel refills a moment later. */
static bool is_transient(int err)
{
	return err == -ENOMEM || err == -EBUSY;
}

static int map_update(struct map *map, const void *key, const void *value, __u64 flags)
{
	int err;

	pthread_mutex_lock(&map->lock);
	/* Each map has its own allocator, so only its own freed elements can come back. */
	if (map->freed)
		drain_wait(map->drain);
	for (int tries = 1;; tries++) {
		err = bpf_map_update_elem(map->fd, key, value, flags);
		if (!is_transient(err) || tries == UPDATE_TRIES)
			break;
		usleep(RETRY_USEC);
	}
	map->freed = flags == BPF_EXIST;
	pthread_mutex_unlock(&map->lock);
	return err;
}

int map_insert(struct map *map, const void *key, const void *value)
{
	return map_update(map, key, value, BPF_NOEXIST);
}

int map_replace(struct map *map, const void *key, const void *value)
{
	return map_update(map, key, value, BPF_EXIST);
}

void map_delete(struct map *map, const void *key)
{
	pthread_mutex_lock(&map->lock);
	/* No giving up: a directory that stayed complete without its names would hide them. */
	while (is_transient(bpf_map_delete_elem(map->fd, key)))
		usleep(RETRY_USEC);
	map->freed = true;
	pthread_mutex_unlock(&map->lock);
}
