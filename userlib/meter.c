// SPDX-License-Identifier: Apache-2.0
/* Making a meter's maps, or taking over those that an earlier one left pinned. */
#include "meter.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <meter.skel.h>

#include "loader.h"

static void remove_pins(struct bpf_object *object)
{
	struct bpf_map *map;

	bpf_object__for_each_map(map, object)
		if (bpf_map__pin_path(map))
			unlink(bpf_map__pin_path(map));
}

static bool has_our_layout(const char *pin)
{
	struct fusebpf_usage_layout layout = {};
	int fd = bpf_obj_get(pin);
	const uint32_t zero = 0;

	if (fd < 0)
		return false;
	bpf_map_lookup_elem(fd, &zero, &layout);
	close(fd);
	return layout.version == FUSEBPF_USAGE_VERSION;
}

/* libbpf takes the map that it finds at a pin, and pins a new one where there is none. */
static int load_maps(struct meter *maps, const char *pin_dir)
{
	const struct fusebpf_usage_layout layout = { FUSEBPF_USAGE_VERSION };
	const uint32_t zero = 0;
	struct bpf_map *map;
	char path[PATH_MAX];
	int err;

	bpf_object__for_each_map(map, maps->obj) {
		if (bpf_map__is_internal(map))
			continue;
		err = loader_pin_path(pin_dir, map, path) ?: bpf_map__set_pin_path(map, path);
		if (err)
			return err;
	}
	if (!has_our_layout(bpf_map__pin_path(maps->maps.usage_layout)))
		remove_pins(maps->obj);
	err = meter__load(maps);
	return err ?: bpf_map_update_elem(bpf_map__fd(maps->maps.usage_layout), &zero, &layout, 0);
}

static int open_meter(struct fusebpf_meter *meter, const char *pin_dir)
{
	struct fusebpf_device_key key;
	int err = loader_check_pin_dir(pin_dir), cpus = loader_start();

	if (err)
		return err;
	if (cpus < 0)
		return cpus;
	meter->cpu_count = cpus;
	meter->rows[0] = calloc(cpus, sizeof(struct fusebpf_usage));
	meter->rows[1] = calloc(cpus, sizeof(struct fusebpf_usage));
	if (!meter->rows[0] || !meter->rows[1])
		return -ENOMEM;
	meter->maps = meter__open();
	if (!meter->maps)
		return -errno;
	err = load_maps(meter->maps, pin_dir);
	if (err)
		return err;
	meter->usage_fd = bpf_map__fd(meter->maps->maps.usage);
	meter->mounts_fd = bpf_map__fd(meter->maps->maps.metered_mounts);
	meter->traffic_fd = bpf_map__fd(meter->maps->maps.traffic);

	/* The earlier meter's mounts have gone with it, and their ids will be given anew. */
	while (!err && !bpf_map_get_next_key(meter->mounts_fd, NULL, &key))
		err = bpf_map_delete_elem(meter->mounts_fd, &key);
	return err ?: fusebpf_meter_sweep(meter, NULL, NULL);
}

int fusebpf_meter_new(const char *pin_dir, struct fusebpf_meter **out)
{
	struct fusebpf_meter *meter = calloc(1, sizeof(*meter));
	int err;

	if (!meter)
		return -ENOMEM;
	pthread_mutex_init(&meter->lock, NULL);
	err = open_meter(meter, pin_dir);
	if (err)
		fusebpf_meter_free(meter);
	else
		*out = meter;
	return err;
}

void fusebpf_meter_free(struct fusebpf_meter *meter)
{
	if (!meter)
		return;
	probes_free(meter);
	usage_free_mounts(meter);
	meter__destroy(meter->maps);
	free(meter->rows[0]);
	free(meter->rows[1]);
	pthread_mutex_destroy(&meter->lock);
	free(meter);
}

int meter_lend_maps(struct fusebpf_meter *meter, struct bpf_object *object)
{
	struct bpf_map *map;

	bpf_object__for_each_map(map, meter->maps->obj) {
		struct bpf_map *wanted = bpf_object__find_map_by_name(object, bpf_map__name(map));
		int err;

		if (!wanted || bpf_map__is_internal(map))
			continue;
		err = bpf_map__reuse_fd(wanted, bpf_map__fd(map));
		if (err)
			return err;
	}
	return 0;
}
