/* SPDX-License-Identifier: GPL-2.0 */
/* Using a published content, and replying from its backing file. */
#ifndef FUSEBPF_BACKING_H
#define FUSEBPF_BACKING_H

#include "request.h"

static __always_inline void note_use(const struct data_key *content)
{
	__u32 index = use_index(content);
	struct use *use = bpf_map_lookup_elem(&last_uses, &index);
	__u64 now = bpf_jiffies64();

	if (use && use->jiffies != now)
		use->jiffies = now;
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

#endif
