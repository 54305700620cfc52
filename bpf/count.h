/* SPDX-License-Identifier: GPL-2.0 */
/* Charging a caller. The library gives every program that includes this the meter's one map. */
#ifndef FUSEBPF_COUNT_H
#define FUSEBPF_COUNT_H

#include <linux/bpf.h>

#include "bits.h"
#include "usage.h"

#define USAGE_ROWS 16384

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, USAGE_ROWS);
	__type(key, struct fusebpf_usage_key);
	__type(value, struct fusebpf_usage);
} usage SEC(".maps");

/* Atomic although per CPU, since one program can preempt another. */
#define COUNT(counter, amount) ((void)__sync_fetch_and_add(&(counter), amount))

/* The library makes this row for every mount, so that totals are right however full the map is. */
static __always_inline struct fusebpf_usage *usage_of_unknown(__u64 mount)
{
	struct fusebpf_usage_key key = { FUSEBPF_CGROUP_UNKNOWN, mount };

	return bpf_map_lookup_elem(&usage, &key);
}

static __always_inline struct fusebpf_usage *usage_of(__u64 cgroup, __u64 mount)
{
	static const struct fusebpf_usage nothing = {};
	struct fusebpf_usage_key key = { cgroup, mount };
	struct fusebpf_usage *row = bpf_map_lookup_elem(&usage, &key);

	if (row)
		return row;
	bpf_map_update_elem(&usage, &key, &nothing, BPF_NOEXIST);
	row = bpf_map_lookup_elem(&usage, &key);
	return row ?: usage_of_unknown(mount);
}

static __always_inline void count_latency(struct fusebpf_latency *latency, __u64 start)
{
	__u64 elapsed = bpf_ktime_get_ns() - start;
	__u64 bucket = bits_up_to_highest(((elapsed ?: 1) - 1) / 1000);

	barrier_var(bucket);
	if (bucket >= FUSEBPF_LATENCY_BUCKETS)
		bucket = FUSEBPF_LATENCY_BUCKETS - 1;
	COUNT(latency->buckets[bucket], 1);
	COUNT(latency->sum_ns, elapsed);
}

#endif
