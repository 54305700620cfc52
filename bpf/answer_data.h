/* SPDX-License-Identifier: GPL-2.0 */
/* Answers to opens and mappings, and to reads of files and links. */
#ifndef FUSEBPF_ANSWER_DATA_H
#define FUSEBPF_ANSWER_DATA_H

#include <linux/fcntl.h>

#include "answer_windows.h"
#include "backing.h"
#include "request.h"

static __always_inline int answer_open(struct request *req)
{
	struct node *node = find_node(req, req->node, ASPECT_DATA);
	struct fuse_open_out out = {};
	struct fuse_open_in in;

	if (!node || !(node->flags & NODE_OPEN) || !read_header(req->ctx, &in, sizeof(in)))
		return FUSE_BPF_PASS;
	if ((in.flags & O_ACCMODE) != O_RDONLY || (in.flags & O_TRUNC))
		return FUSE_BPF_PASS;
	out.open_flags = node->entry.attr.flags >> ATTR_OPEN_SHIFT;
	return reply(req, &out, sizeof(out));
}

/* An empty reply leaves the mapping to the mount's own pages. */
static __noinline int answer_mmap(struct request *req)
{
	struct node *node = find_node(req, req->node, ASPECT_DATA);
	struct mmap_reply out = {};
	struct mmap_request in;
	struct data *data;

	if (!read_header(req->ctx, &in, sizeof(in)))
		return FUSE_BPF_PASS;
	if (!(req->connection->sharing &
	      (in.flags & MMAP_IS_SHARED ? SHARING_SHARED : SHARING_PRIVATE)))
		return FUSE_BPF_REPLY;
	data = node ? bpf_map_lookup_elem(&contents, &node->data) : NULL;
	if (!data || data->kind == DATA_PARTIAL_FILE)
		return FUSE_BPF_PASS;
	note_use(&node->data);
	out.backing_id = data->backing_id;
	return reply(req, &out, sizeof(out));
}

static __always_inline int append_from(struct fuse_bpf_ctx *ctx, void *map, __u32 capacity,
				       const struct data_key *key, __u32 offset, __u32 size)
{
	__u8 *bytes = bpf_map_lookup_elem(map, key);

	return bytes ? append(ctx, bytes, capacity, offset, size) : -ENOENT;
}

static __always_inline int append_tail(struct fuse_bpf_ctx *ctx, const struct data_key *key,
				       __u32 tail_size, __u32 offset, __u32 size)
{
	if (tail_size <= TAIL_SIZE(0))
		return append_from(ctx, &tails_512, TAIL_SIZE(0), key, offset, size);
	if (tail_size <= TAIL_SIZE(1))
		return append_from(ctx, &tails_1k, TAIL_SIZE(1), key, offset, size);
	if (tail_size <= TAIL_SIZE(2))
		return append_from(ctx, &tails_2k, TAIL_SIZE(2), key, offset, size);
	return append_from(ctx, &tails_4k, TAIL_SIZE(3), key, offset, size);
}

static __always_inline int reply_inline(struct fuse_bpf_ctx *ctx, struct node *node,
					struct data *data, __u32 offset, __u32 size)
{
	__u32 end = offset + size;

	if (data->size != node->entry.attr.size)
		return FUSE_BPF_PASS;
	if (offset < DATA_HEAD_SIZE) {
		if (append(ctx, data->head, DATA_HEAD_SIZE, offset,
			   min(end, DATA_HEAD_SIZE) - offset))
			return FUSE_BPF_PASS;
		offset = DATA_HEAD_SIZE;
	}
	if (end > offset && append_tail(ctx, &node->data, data->size - DATA_HEAD_SIZE,
					offset - DATA_HEAD_SIZE, end - offset))
		return FUSE_BPF_PASS;
	return FUSE_BPF_REPLY;
}

static __always_inline int answer_read(struct request *req)
{
	struct node *node = find_node(req, req->node, ASPECT_DATA);
	struct fuse_read_in in;
	struct data *data;

	if (!read_header(req->ctx, &in, offsetof(struct fuse_read_in, read_flags)))
		return FUSE_BPF_PASS;
	req->offset = in.offset;
	if (!node) {
		req->size = in.size;
		return answer_from_windows(req);
	}
	if (in.offset >= node->entry.attr.size || !in.size)
		return FUSE_BPF_REPLY;
	req->size = min(in.size, node->entry.attr.size - in.offset);

	data = bpf_map_lookup_elem(&contents, &node->data);
	if (!data)
		return answer_from_windows(req);
	note_use(&node->data);
	if (data->kind == DATA_INLINE)
		return reply_inline(req->ctx, node, data, req->offset, req->size);
	return reply_backing(req, data);
}

static __always_inline int answer_readlink(struct request *req)
{
	struct node *node = find_node(req, req->node, ASPECT_DATA);
	struct data *data;

	if (!node)
		return FUSE_BPF_PASS;
	data = bpf_map_lookup_elem(&contents, &node->data);
	if (!data || data->kind != DATA_INLINE)
		return FUSE_BPF_PASS;
	return reply_inline(req->ctx, node, data, 0, data->size);
}

#endif
