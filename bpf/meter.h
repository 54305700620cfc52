/* SPDX-License-Identifier: GPL-2.0 */
/* The meter's other maps. */
#ifndef FUSEBPF_METER_H
#define FUSEBPF_METER_H

#include "count.h"

#define METERED_MOUNTS 1024

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, METERED_MOUNTS);
	__type(key, struct fusebpf_device_key);
	__type(value, struct fusebpf_metered_mount);
} metered_mounts SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct fusebpf_traffic);
} traffic SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct fusebpf_usage_layout);
} usage_layout SEC(".maps");

/* 0 for a superblock that is not this meter's. */
static __always_inline __u64 mount_of(__u32 device)
{
	struct fusebpf_device_key key = { device };
	struct fusebpf_metered_mount *metered = bpf_map_lookup_elem(&metered_mounts, &key);

	return metered ? metered->mount : 0;
}

#endif
