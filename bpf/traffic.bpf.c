// SPDX-License-Identifier: GPL-2.0
/* Count the IP packets of a cgroup's sockets, or of those that one process in it has made. */

#include "meter.h"

char LICENSE[] SEC("license") = "GPL";

#define ALLOW 1

/* The process, or 0 for all, and the device and inode of its pid namespace. */
const volatile __u32 owner;
const volatile __u64 namespace_device, namespace_inode;

struct {
	__uint(type, BPF_MAP_TYPE_SK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, __u32);
} owned SEC(".maps");

SEC("cgroup/sock_create")
int meter_mark(struct bpf_sock *socket)
{
	struct bpf_pidns_info ids;

	if (!bpf_get_ns_current_pid_tgid(namespace_device, namespace_inode, &ids, sizeof(ids)) &&
	    ids.tgid == owner)
		bpf_sk_storage_get(&owned, socket, NULL, BPF_SK_STORAGE_GET_F_CREATE);
	return ALLOW;
}

static __always_inline bool is_owned(struct __sk_buff *packet)
{
	struct bpf_sock *socket = packet->sk;

	socket = socket ? bpf_sk_fullsock(socket) : NULL;
	return socket && bpf_sk_storage_get(&owned, socket, NULL, 0);
}

static __always_inline struct fusebpf_traffic *counters_for(struct __sk_buff *packet)
{
	__u32 index = 0;

	return !owner || is_owned(packet) ? bpf_map_lookup_elem(&traffic, &index) : NULL;
}

SEC("cgroup_skb/ingress")
int meter_receive(struct __sk_buff *packet)
{
	struct fusebpf_traffic *counters = counters_for(packet);

	if (counters)
		COUNT(counters->rx_bytes, packet->len);
	return ALLOW;
}

SEC("cgroup_skb/egress")
int meter_transmit(struct __sk_buff *packet)
{
	struct fusebpf_traffic *counters = counters_for(packet);

	if (counters)
		COUNT(counters->tx_bytes, packet->len);
	return ALLOW;
}
