/* SPDX-License-Identifier: Apache-2.0 */
/* What the fast path and the meter both need in order to load and pin. */
#ifndef FUSEBPF_LOADER_H
#define FUSEBPF_LOADER_H

#include <limits.h>
#include <stdint.h>

struct bpf_map;

/* Send libbpf's messages to the logger. Returns the number of possible CPUs. */
int loader_start(void);
/* Returns 0, which no map has, on failure. */
uint32_t loader_map_id(int fd);
/* Anywhere but on bpffs, making way for a pin would delete somebody's file. */
int loader_check_pin_dir(const char *dir);
int loader_pin_path(const char *dir, const struct bpf_map *map, char path[PATH_MAX]);

#endif
