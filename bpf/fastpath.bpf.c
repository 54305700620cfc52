// SPDX-License-Identifier: GPL-2.0
/*
 * Answer FUSE requests from what libfusebpf has published, unless the connection has withdrawn
 * it, and post the changes that the connection's outbox has grants for. Whatever is not known for
 * certain passes to the daemon.
 */
#include "answer_attrs.h"
#include "answer_data.h"
#include "answer_granted.h"
#include "answer_names.h"
#include "count.h"
#include "offsets.h"
#include "post.h"

char LICENSE[] SEC("license") = "GPL";

static __noinline int answer_published(struct request *req, __u32 opcode)
{
	if (READ_ONCE(req->connection->state) != CONNECTION_ON)
		return FUSE_BPF_PASS;
	req->node = req->ctx->nodeid;
	if (req->node == FUSE_ROOT_ID)
		req->node = req->connection->root;

	switch (opcode) {
	case FUSE_LOOKUP:
		return answer_lookup(req);
	case FUSE_GETATTR:
		return answer_getattr(req);
	case OPCODE_STATX:
		return answer_statx(req);
	case FUSE_OPEN:
		return answer_open(req);
	case OPCODE_MMAP:
		return answer_mmap(req);
	case FUSE_READ:
		return answer_read(req);
	case FUSE_READLINK:
		return answer_readlink(req);
	case FUSE_READDIR:
		return answer_readdir(req, 0);
	case FUSE_READDIRPLUS:
		return answer_readdir(req, sizeof(struct fuse_entry_out));
	case FUSE_GETXATTR:
		return answer_getxattr(req);
	default:
		return answer_listxattr(req);
	}
}

/* The handle 0 has no state in the daemon, whatever has been withdrawn since it was opened. */
static __always_inline int answer_close(struct request *req, __u32 opcode)
{
	struct fuse_release_in in;

	static_assert(sizeof(struct fuse_flush_in) == sizeof(in), "FLUSH is read as a RELEASE");
	if (READ_ONCE(req->connection->state) == CONNECTION_OFF ||
	    !read_header(req->ctx, &in, sizeof(in)))
		return FUSE_BPF_PASS;
	if (opcode == FUSE_RELEASE && (in.release_flags & FUSE_RELEASE_FLOCK_UNLOCK))
		return FUSE_BPF_PASS;
	return in.fh ? FUSE_BPF_PASS : FUSE_BPF_REPLY;
}

#define OPCODE(opcode) (1ULL << (opcode))
#define CLOSE_OPCODES (OPCODE(FUSE_FLUSH) | OPCODE(FUSE_RELEASE))
#define MAP_OPCODES                                                                              \
	(OPCODE(FUSE_LOOKUP) | OPCODE(FUSE_GETATTR) | OPCODE(OPCODE_STATX) | OPCODE(FUSE_OPEN) | \
	 OPCODE(FUSE_READ) | OPCODE(FUSE_READLINK) | OPCODE(FUSE_GETXATTR) |                     \
	 OPCODE(FUSE_LISTXATTR) | OPCODE(FUSE_READDIR) | OPCODE(FUSE_READDIRPLUS) |              \
	 OPCODE(OPCODE_MMAP))
#define POST_OPCODES                                                                             \
	(OPCODE(FUSE_CREATE) | OPCODE(FUSE_MKDIR) | OPCODE(FUSE_SYMLINK) | OPCODE(FUSE_LINK) |   \
	 OPCODE(FUSE_UNLINK) | OPCODE(FUSE_RMDIR) | OPCODE(FUSE_RENAME) | OPCODE(FUSE_RENAME2) | \
	 OPCODE(FUSE_WRITE) | OPCODE(FUSE_SETATTR) | OPCODE(FUSE_FORGET))

/* What is published knows nothing of posts, so a node that has a slot in the outbox hides it. */
__noinline int ask_outbox(__u64 *args __arg_ctx, __u32 key)
{
	struct outbox box = { .ctx = (struct fuse_bpf_ctx *)args[0], .key = key };
	__u32 slot = box.ctx->cookie, opcode = box.ctx->opcode;

	box.credit = bpf_map_lookup_elem(&credits, &slot);
	box.table = bpf_map_lookup_elem(&outbox_tables, &key);
	if (!box.credit || !box.table)
		return NOT_GRANTED;
	if (opcode == FUSE_DESTROY)
		return delay_unmount(&box);
	box.grant = grant_slot(&box, box.ctx->nodeid);
	if (!box.grant || READ_ONCE(box.grant->id) != box.ctx->nodeid)
		return NOT_GRANTED;
	if ((OPCODE(opcode) & POST_OPCODES) || opcode == FUSE_RELEASE)
		return post_request(&box, opcode);
	return answer_granted(&box, opcode);
}

/*
 * The kernel reuses a deleted element at once, and a direct read copies straight to its caller,
 * so a check after the copy would come too late. Instead the library inserts nothing after a
 * deletion until the programs that were counted here have left (userlib/drain.c).
 */
static __always_inline int answer_from_maps(__u64 *args, struct request *req, __u32 opcode)
{
	__u64 *running = &req->cpu->running[READ_ONCE(req->cpu->phase) & 1];
	int ret = NOT_GRANTED;
	__u32 outbox;

	add_ordered(running, 1);
	outbox = READ_ONCE(req->connection->outbox);
	if (outbox)
		ret = ask_outbox(args, outbox);
	if (ret == NOT_GRANTED)
		ret = OPCODE(opcode) & MAP_OPCODES ? answer_published(req, opcode) : FUSE_BPF_PASS;
	add_ordered(running, -1);

	if (opcode == FUSE_WRITE)
		req->size = req->ctx->in_size[1];
	else if (ret == FUSE_BPF_REPLY && req->size)
		COUNT(req->cpu->read_bytes, req->size);
	return ret;
}

/* Global, so that it is verified once and not for each way of answering. @start is 0 if untimed. */
__noinline int count_answer(__u32 mount, __u64 opcode, __u32 size, __u64 start)
{
	struct fusebpf_usage *row = usage_of(bpf_get_current_cgroup_id(), mount);

	if (!row || opcode >= FUSEBPF_USAGE_OPCODES)
		return 0;
	COUNT(row->answers[opcode], 1);
	if (size && opcode == FUSE_WRITE)
		COUNT(row->write_bytes, size);
	else if (size)
		COUNT(row->bpf_read_bytes, size);
	if (start)
		count_latency(&row->bpf_latency, start);
	return 0;
}

SEC("struct_ops/request")
int fusebpf_request(__u64 *args)
{
	struct fuse_bpf_ctx *ctx = (struct fuse_bpf_ctx *)args[0];
	__u32 cpu = bpf_get_smp_processor_id(), slot = ctx->cookie;
	struct request req = { .ctx = ctx, .slot = slot };
	__u64 opcode = ctx->opcode, start = 0;
	__u32 account;
	int ret;

	barrier_var(opcode);
	if (opcode >= OPCODE_COUNT ||
	    !(OPCODE(opcode) & (MAP_OPCODES | CLOSE_OPCODES | POST_OPCODES | OPCODE(FUSE_DESTROY) |
				OPCODE(FUSE_IOCTL) | OPCODE(FUSE_OPENDIR))))
		return FUSE_BPF_PASS;
	req.connection = bpf_map_lookup_elem(&connections, &slot);
	req.cpu = bpf_map_lookup_elem(&cpus, &cpu);
	if (!req.connection || !req.cpu)
		return FUSE_BPF_PASS;
	account = READ_ONCE(req.connection->account);
	if (account && !((req.cpu->answers[opcode] + 1) % FUSEBPF_LATENCY_SAMPLE))
		start = bpf_ktime_get_ns();

	if ((OPCODE(opcode) & CLOSE_OPCODES) && answer_close(&req, opcode) == FUSE_BPF_REPLY)
		ret = FUSE_BPF_REPLY;
	else if (opcode == FUSE_IOCTL)
		ret = no_ioctl ? -ENOTTY : FUSE_BPF_PASS;
	else if (opcode == FUSE_OPENDIR)
		ret = no_opendir ? -ENOSYS : FUSE_BPF_PASS;
	else
		ret = answer_from_maps(args, &req, opcode);
	if (ret == FUSE_BPF_PASS || opcode == FUSE_DESTROY)
		return ret;
	COUNT(req.cpu->answers[opcode], 1);
	if (account)
		count_answer(account, opcode, req.size, start);
	return ret;
}

/* Run once. Relocating these costs far less than parsing the kernel's BTF in the library. */
SEC("syscall")
int fusebpf_offsets(struct ops_offsets *offsets)
{
	offsets->request = bpf_core_field_offset(struct bpf_struct_ops_fuse_bpf_ops, data.request);
	offsets->dev_fd = bpf_core_field_offset(struct bpf_struct_ops_fuse_bpf_ops, data.dev_fd);
	offsets->cookie = bpf_core_field_offset(struct bpf_struct_ops_fuse_bpf_ops, data.cookie);
	return 0;
}

/* Never attached. It tells libbpf the program's type, and the library that of its own maps. */
SEC(".struct_ops.link")
struct fuse_bpf_ops template_ops = {
	.request = (void *)fusebpf_request,
};
