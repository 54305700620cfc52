/* SPDX-License-Identifier: Apache-2.0 */
/* The state of a meter. */
#ifndef FUSEBPF_USERLIB_METER_H
#define FUSEBPF_USERLIB_METER_H

#include <pthread.h>

#include "fusebpf_meter.h"

#define PROBE_COUNT (FUSEBPF_PROBE_OWN_TRAFFIC + 1)
#define PROBE_MAX_LINKS 4

struct bpf_object;

struct probe {
	struct bpf_object *object; /* kept once it is loaded */
	struct bpf_link *links[PROBE_MAX_LINKS];
};

struct fusebpf_meter {
	struct meter *maps;
	int usage_fd, mounts_fd, traffic_fd;
	unsigned int cpu_count;

	pthread_mutex_t lock;
	struct probe probes[PROBE_COUNT]; /* lock */
	struct known_mount *mounts; /* lock */
	uint32_t last_id; /* lock */
	struct fusebpf_usage *rows[2]; /* lock; room for a value of each CPU */
};

/* meter.c. Before @object is loaded, replace those of its maps that the meter has. */
int meter_lend_maps(struct fusebpf_meter *meter, struct bpf_object *object);
/* probes.c */
void probes_free(struct fusebpf_meter *meter);
/* usage.c */
void usage_free_mounts(struct fusebpf_meter *meter);

#endif
