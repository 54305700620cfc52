/* SPDX-License-Identifier: GPL-2.0 */
/* Answers to opens and mappings, and to reads of files and links. */
#ifndef FUSEBPF_ANSWER_DATA_H
#define FUSEBPF_ANSWER_DATA_H

#include <linux/fcntl.h>

#include "bits.h"
#include "request.h"

static __always_inline void note_use(const struct data_key *content)
{
	__u32 index = use_index(content);
	struct use *use = bpf_map_lookup_elem(&last_uses, &index);
	__u64 now = bpf_jiffies64();

	if (use && use->jiffies != now)
		use->jiffies = now;
}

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

static __always_inline bool group_has(__u32 backing_id, __u64 index, __u64 first, __u64 last)
{
	struct group_key key = { backing_id, index };
	struct group *group = bpf_map_lookup_elem(&block_groups, &key);

	return group && !(group_mask(index, first, last) & ~group->filled);
}

static __always_inline bool is_filled(__u32 backing_id, __u64 offset, __u32 size)
{
	__u64 first = offset >> BLOCK_SHIFT, last = (offset + size - 1) >> BLOCK_SHIFT;
	__u64 index = first / GROUP_BLOCKS, more = last / GROUP_BLOCKS - index;

	if (more > 1 || !group_has(backing_id, index, first, last))
		return false;
	return !more || group_has(backing_id, index + 1, first, last);
}

static __always_inline int reply_backing(struct request *req, const struct data *data)
{
	if (data->kind == DATA_INLINE || (data->kind == DATA_PARTIAL_FILE &&
					  !is_filled(data->backing_id, req->offset, req->size)))
		return FUSE_BPF_PASS;
	if (bpf_fuse_reply_backing(req->ctx, data->backing_id, req->offset, req->size))
		return FUSE_BPF_PASS;
	return FUSE_BPF_REPLY;
}

/* Enough for FUSE's largest READ, 1 MiB, wherever it starts. */
#define READ_MAX_WORDS 5

/* End the request where @block starts, if that is within it and the kernel can. */
static __always_inline bool split_at(struct request *req, __u64 block)
{
	__u64 end = block << WINDOW_BLOCK_SHIFT;

	if (end <= req->offset || end - req->offset >= req->size ||
	    bpf_fuse_read_split(req->ctx, end - req->offset))
		return false;
	req->size = end - req->offset;
	return true;
}

static __noinline int answer_from_windows(struct request *req)
{
	struct window_key key = { .connection = req->slot, .node = req->node };
	__u64 first = req->offset >> WINDOW_BLOCK_SHIFT;
	__u64 last = (req->offset + req->size - 1) >> WINDOW_BLOCK_SHIFT;
	__u64 word = first / GROUP_BLOCKS, unlisted = 0;
	struct data_key content = {};
	struct data *data;

	if (!READ_ONCE(req->connection->windows) || !req->size ||
	    last / GROUP_BLOCKS - word >= READ_MAX_WORDS)
		return FUSE_BPF_PASS;
	for (__u32 i = 0; i < READ_MAX_WORDS && word <= last / GROUP_BLOCKS; i++, word++) {
		struct window *window;

		key.index = word / WINDOW_WORDS;
		window = bpf_map_lookup_elem(&windows, &key);
		unlisted = group_mask(word, first, last);
		if (!window || (i && (window->data.space != content.space ||
				      window->data.object != content.object)))
			break;
		content = window->data;
		unlisted &= ~window->blocks[word % WINDOW_WORDS];
		if (unlisted)
			break;
	}
	if (unlisted && !split_at(req, word * GROUP_BLOCKS + bits_below_lowest(unlisted))) {
		/* The daemon gets all that is unlisted in this word at once, however scattered. */
		if (content.space || content.object)
			split_at(req, word * GROUP_BLOCKS + bits_up_to_highest(unlisted));
		return FUSE_BPF_PASS;
	}
	note_use(&content);
	data = bpf_map_lookup_elem(&contents, &content);
	return data ? reply_backing(req, data) : FUSE_BPF_PASS;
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
