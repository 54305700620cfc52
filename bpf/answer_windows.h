/* SPDX-License-Identifier: GPL-2.0 */
/* Answers to reads of files that differ from published content in places. */
#ifndef FUSEBPF_ANSWER_WINDOWS_H
#define FUSEBPF_ANSWER_WINDOWS_H

#include "backing.h"
#include "bits.h"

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

#endif
