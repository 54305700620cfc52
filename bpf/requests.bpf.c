// SPDX-License-Identifier: GPL-2.0
/* Count the requests that go to the daemon, at FUSE's tracepoints. */
#include <linux/fuse.h>

#include "meter.h"
#include <bpf/bpf_core_read.h>

char LICENSE[] SEC("license") = "GPL";

struct fuse_conn {
	__u32 dev;
} __attribute__((preserve_access_index));

struct fuse_mount {
	struct fuse_conn *fc;
} __attribute__((preserve_access_index));

struct fuse_chan {
	struct fuse_conn *conn;
} __attribute__((preserve_access_index));

/* A kernel has one of @fm and @chan. */
struct fuse_req {
	struct {
		struct fuse_in_header h;
	} in;
	struct {
		struct fuse_out_header h;
	} out;
	struct fuse_mount *fm;
	struct fuse_chan *chan;
} __attribute__((preserve_access_index));

struct pending {
	__u64 start;
	__u64 cgroup;
};

/* By the request's address. One whose caller is killed before it is read never ends, hence LRU. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__type(key, __u64);
	__type(value, struct pending);
} pending SEC(".maps");

static __always_inline __u32 device_of(const struct fuse_req *req)
{
	return bpf_core_field_exists(req->chan) ? req->chan->conn->dev : req->fm->fc->dev;
}

SEC("tp_btf/fuse_request_send")
int meter_send(__u64 *args)
{
	const struct fuse_req *req = (const struct fuse_req *)args[0];
	struct fusebpf_device_key key = { device_of(req) };
	__u64 mount = mount_of(key.device), opcode = req->in.h.opcode, address = args[0];
	struct fusebpf_usage *row;
	struct pending sent;

	if (!mount)
		return 0;
	/* The number has passed to a new connection before the daemon has seen the old one end. */
	if (opcode == FUSE_INIT) {
		bpf_map_delete_elem(&metered_mounts, &key);
		return 0;
	}
	sent = (struct pending){ bpf_ktime_get_ns(), bpf_get_current_cgroup_id() };
	bpf_map_update_elem(&pending, &address, &sent, BPF_ANY);
	row = usage_of(sent.cgroup, mount);
	barrier_var(opcode);
	if (opcode >= FUSEBPF_USAGE_OPCODES)
		opcode = 0;
	if (row)
		COUNT(row->upcalls[opcode], 1);
	return 0;
}

static __always_inline void count_bytes(struct fusebpf_usage *row, const struct fuse_req *req)
{
	const __u32 write_headers = sizeof(struct fuse_in_header) + sizeof(struct fuse_write_in);
	__u32 opcode = req->in.h.opcode, sent = req->in.h.len, replied = req->out.h.len;

	if (req->out.h.error)
		return;
	if (opcode == FUSE_READ && replied > sizeof(struct fuse_out_header))
		COUNT(row->upcall_read_bytes, replied - sizeof(struct fuse_out_header));
	if (opcode == FUSE_WRITE && sent > write_headers)
		COUNT(row->write_bytes, sent - write_headers);
}

/* This runs in the daemon, not in the caller. */
SEC("tp_btf/fuse_request_end")
int meter_end(__u64 *args)
{
	const struct fuse_req *req = (const struct fuse_req *)args[0];
	struct fusebpf_usage_key key = { FUSEBPF_CGROUP_UNKNOWN, mount_of(device_of(req)) };
	__u64 address = args[0], start = 0;
	struct fusebpf_usage *row;
	struct pending *sent;

	if (!key.mount)
		return 0;
	sent = bpf_map_lookup_elem(&pending, &address);
	if (sent) {
		start = sent->start;
		key.cgroup = sent->cgroup;
		bpf_map_delete_elem(&pending, &address);
	}
	row = bpf_map_lookup_elem(&usage, &key) ?: usage_of_unknown(key.mount);
	if (!row)
		return 0;
	if (start)
		count_latency(&row->upcall_latency, start);
	count_bytes(row, req);
	return 0;
}
