/* SPDX-License-Identifier: Apache-2.0 */
/* A hash map of the program's, changed so that no element is reused while the program holds it. */
#ifndef FUSEBPF_MAP_H
#define FUSEBPF_MAP_H

#include <pthread.h>
#include <stdint.h>

struct bpf_map;
struct fusebpf;

struct map {
	int fd; /* the BPF object's */
	uint32_t key_size, value_size;
	struct fusebpf *fb;
	struct map *next; /* in fusebpf.maps */
	pthread_mutex_t lock;
	bool freed; /* lock: an element was freed since the last drain */

	/* A *leftover* is an element that a predecessor inserted. No table knows of it. */
	bool has_leftovers; /* lock */
	struct own_key *own_keys; /* lock: those inserted while it has any */
	uint32_t swept_buckets; /* lock: these have none */
};

void map_init(struct map *map, const struct bpf_map *source, struct fusebpf *fb,
	      bool has_leftovers);
/* It leaves the kernel's map, which is about to be closed, as it is. */
void map_free(struct map *map);
/* Leftovers give way to it, whether they have the key or only the room. */
int map_insert(struct map *map, const void *key, const void *value);
/* A program that looks the key up meanwhile may find neither value. */
int map_replace(struct map *map, const void *key, const void *value);
void map_delete(struct map *map, const void *key);
/* Delete all leftovers. Other calls go on meanwhile. */
int map_sweep(struct map *map);

#endif
