/* SPDX-License-Identifier: GPL-2.0 OR Apache-2.0 */
/*
 * The keys and values of the meter's maps, for its programs, for libfusebpf and for its users.
 * docs/internals/accounting.md specifies them; any change here needs a new FUSEBPF_USAGE_VERSION.
 */
#ifndef FUSEBPF_USAGE_H
#define FUSEBPF_USAGE_H

#include <linux/types.h>

#define FUSEBPF_USAGE_VERSION 1
#define FUSEBPF_USAGE_OPCODES 64
#define FUSEBPF_LATENCY_BUCKETS 26
/* Reading the clock twice would be a large part of an answer, so one in this many is timed. */
#define FUSEBPF_LATENCY_SAMPLE 64

/* In place of a cgroup: callers for whom there was no room, and those whose cgroup is gone. */
#define FUSEBPF_CGROUP_UNKNOWN 0
#define FUSEBPF_CGROUP_GONE (~0ULL)
/* In place of a mount: those that are gone. */
#define FUSEBPF_MOUNT_GONE 0

struct fusebpf_usage_key {
	__u64 cgroup;
	__u64 mount;
};

/* Bucket n has what took up to 2^n microseconds and fits no earlier one. The last has no limit. */
struct fusebpf_latency {
	__u64 sum_ns;
	__u64 buckets[FUSEBPF_LATENCY_BUCKETS];
};

/* Nothing but counters, so that two can be added as arrays. */
struct fusebpf_usage {
	__u64 upcall_read_bytes;
	__u64 bpf_read_bytes;
	__u64 write_bytes;
	__u64 passthrough_reads;
	__u64 passthrough_maps;
	struct fusebpf_latency upcall_latency;
	struct fusebpf_latency bpf_latency;
	__u64 upcalls[FUSEBPF_USAGE_OPCODES];
	__u64 answers[FUSEBPF_USAGE_OPCODES];
};

struct fusebpf_traffic {
	__u64 rx_bytes;
	__u64 tx_bytes;
};

/* A device number as the kernel keeps it, with 20 bits for the minor. */
struct fusebpf_device_key {
	__u32 device;
};

struct fusebpf_metered_mount {
	__u64 mount;
};

struct fusebpf_usage_layout {
	__u32 version;
};

#endif
