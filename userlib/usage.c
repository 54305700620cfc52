// SPDX-License-Identifier: Apache-2.0
/* A meter's mounts and its rows of counts. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <bpf/bpf.h>

#include "hash.h"
#include "meter.h"

#define MINOR_BITS 20

/* Made first of all, so that there is always a row to move counts to. */
static const struct fusebpf_usage_key last_resort = { FUSEBPF_CGROUP_GONE, FUSEBPF_MOUNT_GONE };

struct known_mount {
	uint32_t id;
	struct fusebpf_device_key key;
	bool has_row; /* that of FUSEBPF_CGROUP_UNKNOWN */
	UT_hash_handle hh;
};

void fusebpf_usage_add(struct fusebpf_usage *sum, const struct fusebpf_usage *more)
{
	for (size_t i = 0; i < sizeof(*sum) / sizeof(__u64); i++)
		((__u64 *)sum)[i] += ((const __u64 *)more)[i];
}

static struct known_mount *mount_find(struct fusebpf_meter *meter, uint32_t id)
{
	struct known_mount *known;

	HASH_FIND(hh, meter->mounts, &id, sizeof(id), known);
	return known;
}

static struct fusebpf_usage *empty_row(struct fusebpf_meter *meter)
{
	return memset(meter->rows[0], 0, meter->cpu_count * sizeof(struct fusebpf_usage));
}

static bool make_row(struct fusebpf_meter *meter, const struct fusebpf_usage_key *key)
{
	int err = bpf_map_update_elem(meter->usage_fd, key, empty_row(meter), BPF_NOEXIST);

	return !err || err == -EEXIST;
}

/* If there is no room for it, the next sweep tries again. */
static void make_unknown_row(struct fusebpf_meter *meter, struct known_mount *known)
{
	if (!known->has_row)
		known->has_row = make_row(
			meter, &(struct fusebpf_usage_key){ FUSEBPF_CGROUP_UNKNOWN, known->id });
}

static int mount_add(struct fusebpf_meter *meter, struct known_mount *known)
{
	const struct fusebpf_metered_mount value = { known->id };
	int err = bpf_map_update_elem(meter->mounts_fd, &known->key, &value, BPF_ANY);

	if (err)
		return err;
	HASH_ADD(hh, meter->mounts, id, sizeof(known->id), known);
	if (!known->hh.tbl) {
		bpf_map_delete_elem(meter->mounts_fd, &known->key);
		return -ENOMEM;
	}
	make_unknown_row(meter, known);
	return 0;
}

int fusebpf_meter_add_mount(struct fusebpf_meter *meter, dev_t device, uint32_t *id)
{
	struct known_mount *known = calloc(1, sizeof(*known));
	int err;

	if (!known)
		return -ENOMEM;
	known->key.device = major(device) << MINOR_BITS | minor(device);
	pthread_mutex_lock(&meter->lock);
	known->id = ++meter->last_id;
	err = mount_add(meter, known);
	if (err)
		free(known);
	else
		*id = known->id;
	pthread_mutex_unlock(&meter->lock);
	return err;
}

static void mount_remove(struct fusebpf_meter *meter, struct known_mount *known)
{
	struct fusebpf_metered_mount value;

	/* A newer mount may have the device's number by now. */
	if (!bpf_map_lookup_elem(meter->mounts_fd, &known->key, &value) && value.mount == known->id)
		bpf_map_delete_elem(meter->mounts_fd, &known->key);
	HASH_DEL(meter->mounts, known);
	free(known);
}

void fusebpf_meter_remove_mount(struct fusebpf_meter *meter, uint32_t id)
{
	struct known_mount *known;

	pthread_mutex_lock(&meter->lock);
	known = mount_find(meter, id);
	if (known)
		mount_remove(meter, known);
	pthread_mutex_unlock(&meter->lock);
}

void usage_free_mounts(struct fusebpf_meter *meter)
{
	while (meter->mounts)
		mount_remove(meter, meter->mounts);
}

/* No program writes to the row of something that is gone, so it can be read and written back. */
static int move_row(struct fusebpf_meter *meter, const struct fusebpf_usage_key *from,
		    const struct fusebpf_usage_key *to)
{
	struct fusebpf_usage *sum = meter->rows[0], *moved = meter->rows[1];
	int err;

	if (!make_row(meter, to))
		to = &last_resort;
	err = bpf_map_lookup_elem(meter->usage_fd, to, sum);
	err = err ?: bpf_map_lookup_and_delete_elem(meter->usage_fd, from, moved);
	if (err)
		return err;
	for (unsigned int cpu = 0; cpu < meter->cpu_count; cpu++)
		fusebpf_usage_add(&sum[cpu], &moved[cpu]);
	return bpf_map_update_elem(meter->usage_fd, to, sum, BPF_ANY);
}

int fusebpf_meter_sweep(struct fusebpf_meter *meter,
			bool (*is_gone)(void *context, uint64_t cgroup), void *context)
{
	struct fusebpf_usage_key next;
	int err = 0;

	pthread_mutex_lock(&meter->lock);
	make_row(meter, &last_resort);
	for (bool more = !bpf_map_get_next_key(meter->usage_fd, NULL, &next); more && !err;) {
		struct fusebpf_usage_key from = next, to = next;

		/* First, since the key after a deleted one is the first of all. */
		more = !bpf_map_get_next_key(meter->usage_fd, &from, &next);
		if (!mount_find(meter, from.mount))
			to.mount = FUSEBPF_MOUNT_GONE;
		if (from.cgroup == FUSEBPF_CGROUP_UNKNOWN) {
			if (to.mount == FUSEBPF_MOUNT_GONE)
				to.cgroup = FUSEBPF_CGROUP_GONE;
		} else if (from.cgroup != FUSEBPF_CGROUP_GONE && is_gone &&
			   is_gone(context, from.cgroup)) {
			to.cgroup = FUSEBPF_CGROUP_GONE;
		}
		if (to.cgroup != from.cgroup || to.mount != from.mount)
			err = move_row(meter, &from, &to);
	}
	for (struct known_mount *known = meter->mounts; known; known = known->hh.next)
		make_unknown_row(meter, known);
	pthread_mutex_unlock(&meter->lock);
	return err;
}

int fusebpf_meter_read(struct fusebpf_meter *meter, fusebpf_usage_visit_t *visit, void *context)
{
	struct fusebpf_usage *row = meter->rows[0];
	struct fusebpf_usage_key key, *previous = NULL;
	int err = 0;

	pthread_mutex_lock(&meter->lock);
	for (; !err && !bpf_map_get_next_key(meter->usage_fd, previous, &key); previous = &key) {
		err = bpf_map_lookup_elem(meter->usage_fd, &key, row);
		for (unsigned int cpu = 1; !err && cpu < meter->cpu_count; cpu++)
			fusebpf_usage_add(row, &row[cpu]);
		if (!err)
			visit(context, &key, row);
	}
	pthread_mutex_unlock(&meter->lock);
	return err;
}

int fusebpf_meter_traffic(struct fusebpf_meter *meter, struct fusebpf_traffic *traffic)
{
	struct fusebpf_traffic *cpus = calloc(meter->cpu_count, sizeof(*cpus));
	const uint32_t zero = 0;
	int err = cpus ? bpf_map_lookup_elem(meter->traffic_fd, &zero, cpus) : -ENOMEM;

	*traffic = (struct fusebpf_traffic){};
	for (unsigned int cpu = 0; !err && cpu < meter->cpu_count; cpu++) {
		traffic->rx_bytes += cpus[cpu].rx_bytes;
		traffic->tx_bytes += cpus[cpu].tx_bytes;
	}
	free(cpus);
	return err;
}
