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

/* The module's own copies of those */
struct fusebpf_conn {
	__u32 dev;
} __attribute__((preserve_access_index));

struct fusebpf_mount {
	struct fusebpf_conn *fc;
} __attribute__((preserve_access_index));

struct fusebpf_chan {
	struct fusebpf_conn *conn;
} __attribute__((preserve_access_index));

struct fusebpf_req {
	struct {
		struct fuse_in_header h;
	} in;
	struct {
		struct fuse_out_header h;
	} out;
	struct fusebpf_mount *fm;
	struct fusebpf_chan *chan;
} __attribute__((preserve_access_index));

/* What the meter needs of either kind of request */
struct request {
	__u64 address;
	__u32 device, opcode;
	__u32 sent, replied; /* bytes, with the headers */
	__s32 error;
};

#define REQUEST_OF(req)                                                                           \
	((struct request){                                                                        \
		(__u64)(req),                                                                     \
		bpf_core_field_exists((req)->chan) ? (req)->chan->conn->dev : (req)->fm->fc->dev, \
		(req)->in.h.opcode, (req)->in.h.len, (req)->out.h.len, (req)->out.h.error })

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

static __always_inline int count_send(struct request req)
{
	struct fusebpf_device_key key = { req.device };
	__u64 mount = mount_of(key.device), opcode = req.opcode, address = req.address;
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

static __always_inline void count_bytes(struct fusebpf_usage *row, const struct request *req)
{
	const __u32 write_headers = sizeof(struct fuse_in_header) + sizeof(struct fuse_write_in);

	if (req->error)
		return;
	if (req->opcode == FUSE_READ && req->replied > sizeof(struct fuse_out_header))
		COUNT(row->upcall_read_bytes, req->replied - sizeof(struct fuse_out_header));
	if (req->opcode == FUSE_WRITE && req->sent > write_headers)
		COUNT(row->write_bytes, req->sent - write_headers);
}

/* This runs in the daemon, not in the caller. */
static __always_inline int count_end(struct request req)
{
	struct fusebpf_usage_key key = { FUSEBPF_CGROUP_UNKNOWN, mount_of(req.device) };
	__u64 address = req.address, start = 0;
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
	count_bytes(row, &req);
	return 0;
}

SEC("tp_btf/fuse_request_send")
int meter_send(__u64 *args)
{
	const struct fuse_req *req = (const struct fuse_req *)args[0];

	return count_send(REQUEST_OF(req));
}

SEC("tp_btf/fuse_request_end")
int meter_end(__u64 *args)
{
	const struct fuse_req *req = (const struct fuse_req *)args[0];

	return count_end(REQUEST_OF(req));
}

/* These two are loaded only if the module is. To the verifier, its arguments may be NULL. */
SEC("?tp_btf/fusebpf_request_send")
int module_send(__u64 *args)
{
	const struct fusebpf_req *req = (const struct fusebpf_req *)args[0];

	return req ? count_send(REQUEST_OF(req)) : 0;
}

SEC("?tp_btf/fusebpf_request_end")
int module_end(__u64 *args)
{
	const struct fusebpf_req *req = (const struct fusebpf_req *)args[0];

	return req ? count_end(REQUEST_OF(req)) : 0;
}
