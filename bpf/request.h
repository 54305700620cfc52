/* SPDX-License-Identifier: GPL-2.0 */
/* The fast path's maps, and what all of its answers share. */
#ifndef FUSEBPF_REQUEST_H
#define FUSEBPF_REQUEST_H

#include <linux/errno.h>

#include "hook.h"
#include "maps.h"

/* The library sets the number of entries of every map. */
#define HASH_MAP(name, key_type, value_type)          \
	struct {                                      \
		__uint(type, BPF_MAP_TYPE_HASH);      \
		__uint(map_flags, BPF_F_NO_PREALLOC); \
		__type(key, key_type);                \
		__type(value, value_type);            \
	} name SEC(".maps")

#define SHARED_ARRAY(name, value_type)             \
	struct {                                   \
		__uint(type, BPF_MAP_TYPE_ARRAY);  \
		__uint(map_flags, BPF_F_MMAPABLE); \
		__type(key, __u32);                \
		__type(value, value_type);         \
	} name SEC(".maps")

SHARED_ARRAY(layout, struct layout);
SHARED_ARRAY(cpus, struct cpu);
SHARED_ARRAY(connections, struct connection);
SHARED_ARRAY(last_uses, struct use);
HASH_MAP(names, struct short_name_key, struct name);
HASH_MAP(long_names, struct long_name_key, struct name);
HASH_MAP(complete_dirs, struct dir_key, struct complete_dir);
HASH_MAP(dirents, struct dirent_key, struct dirent_value);
HASH_MAP(nodes, struct node_key, struct node);
HASH_MAP(xattrs, struct xattr_key, struct xattr);
HASH_MAP(contents, struct data_key, struct data);
HASH_MAP(tails_512, struct data_key, struct tail_512);
HASH_MAP(tails_1k, struct data_key, struct tail_1k);
HASH_MAP(tails_2k, struct data_key, struct tail_2k);
HASH_MAP(tails_4k, struct data_key, struct tail_4k);
HASH_MAP(block_groups, struct group_key, struct group);
HASH_MAP(windows, struct window_key, struct window);
HASH_MAP(withdrawn_nodes, struct withdrawn_node_key, struct withdrawal);
HASH_MAP(withdrawn_names, struct withdrawn_short_key, struct withdrawal);
HASH_MAP(withdrawn_long, struct withdrawn_long_key, struct withdrawal);

/* For how many seconds the kernel may keep an answer. */
const volatile __u32 timeout;
/* Many programs ask of every file that they open whether it is a terminal. */
const volatile bool no_ioctl;
const volatile bool no_opendir;

#define READ_ONCE(x) (*(const volatile typeof(x) *)&(x))
#define min(a, b) ((a) < (b) ? (a) : (b))
#define max(a, b) ((a) > (b) ? (a) : (b))

/* What a callback of bpf_loop() returns */
#define LOOP_NEXT 0
#define LOOP_STOP 1

struct request {
	struct fuse_bpf_ctx *ctx;
	const struct connection *connection;
	struct cpu *cpu;
	__u32 slot;
	__u64 node; /* the published id, also for the root */
	/* What a READ returns, or a WRITE posts */
	__u64 offset;
	__u32 size;
};

/* Only an atomic operation whose result is used is a full barrier on every architecture. */
static __always_inline void add_ordered(__u64 *counter, __s64 delta)
{
	__u64 old = __sync_fetch_and_add(counter, delta);

	asm volatile("" : : "r"(old) : "memory");
}

static __always_inline int reply(struct request *req, const void *buf, __u32 size)
{
	return bpf_fuse_reply_write(req->ctx, 0, buf, size) ? FUSE_BPF_PASS : FUSE_BPF_REPLY;
}

static __always_inline bool read_header(struct fuse_bpf_ctx *ctx, void *buf, __u32 size)
{
	return bpf_fuse_arg_read(ctx, 0, 0, buf, size) == (int)size;
}

static __always_inline bool is_withdrawn(struct request *req, __u64 node, enum aspect aspect)
{
	struct withdrawn_node_key key = { node, req->slot, aspect };

	return READ_ONCE(req->connection->withdrawn_nodes[aspect]) &&
	       bpf_map_lookup_elem(&withdrawn_nodes, &key);
}

static __always_inline struct node *find_node(struct request *req, __u64 id, enum aspect aspect)
{
	struct node_key key = { id };

	return is_withdrawn(req, id, aspect) ? NULL : bpf_map_lookup_elem(&nodes, &key);
}

#define BOUNCE_SIZE 256

/*
 * The verifier cannot see that a variable offset and a variable size together stay inside a
 * value. So bytes from the middle of one go through a dynptr, which is checked at run time.
 */
static __noinline int append_middle(struct fuse_bpf_ctx *ctx, __u8 *bytes, __u32 capacity,
				    __u32 offset, __u32 size)
{
	__u8 bounce[BOUNCE_SIZE];
	struct bpf_dynptr source;

	if (bpf_dynptr_from_mem(bytes, capacity, 0, &source))
		return -EINVAL;
	for (__u32 done = 0; done < capacity && done < size; done += BOUNCE_SIZE) {
		__u64 piece = size - done;

		barrier_var(piece);
		if (piece > BOUNCE_SIZE)
			piece = BOUNCE_SIZE;
		if (bpf_dynptr_read(bounce, piece, &source, offset + done, 0) ||
		    bpf_fuse_reply_write(ctx, 0, bounce, piece))
			return -EINVAL;
	}
	return 0;
}

static __always_inline int append(struct fuse_bpf_ctx *ctx, __u8 *bytes, __u32 capacity,
				  __u32 offset, __u64 size)
{
	barrier_var(size);
	if (size > capacity)
		return -EINVAL;
	if (offset)
		return append_middle(ctx, bytes, capacity, offset, size);
	return bpf_fuse_reply_write(ctx, 0, bytes, size);
}

#endif
