/* SPDX-License-Identifier: Apache-2.0 */
/* A hash map of the program's, changed so that no element is reused while the program holds it. */
#ifndef FUSEBPF_MAP_H
#define FUSEBPF_MAP_H

#include <pthread.h>
#include <stdbool.h>

struct bpf_map;
struct drain;

struct map {
	int fd; /* the BPF object's */
	struct drain *drain;
	pthread_mutex_t lock;
	bool freed; /* lock: an element was freed since the last drain */
};

void map_init(struct map *map, const struct bpf_map *source, struct drain *drain);
int map_insert(struct map *map, const void *key, const void *value);
/* A program that looks the key up meanwhile may find neither value. */
int map_replace(struct map *map, const void *key, const void *value);
void map_delete(struct map *map, const void *key);

#endif
