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

static __always_inline struct window *find_window(struct request *req, __u64 word)
{
	struct window_key key = { req->slot, req->node, word / WINDOW_WORDS };

	return bpf_map_lookup_elem(&windows, &key);
}

static __always_inline bool is_same_content(const struct data_key *a, const struct data_key *b)
{
	return a->space == b->space && a->object == b->object;
}

static __always_inline bool ends_before(const struct window *window, __u64 offset)
{
	return window->file_size && window->file_size < offset;
}

/* The first block that the window's source @which does not list, or else one past @last. */
static __always_inline __u64 find_run_end(struct request *req, const struct window *window,
					  bool which, __u64 first, __u64 last)
{
	const struct window_source *source = &window->sources[which];
	const struct data_key *content = &source->data;
	__u64 word = first / GROUP_BLOCKS;

	for (__u32 i = 0; i < READ_MAX_WORDS && word <= last / GROUP_BLOCKS; i++, word++) {
		__u64 unlisted;

		if (i && word % WINDOW_WORDS == 0) {
			window = find_window(req, word);
			if (!window || !is_same_content(&window->sources[which].data, content) ||
			    ends_before(window, req->offset + req->size))
				return word * GROUP_BLOCKS;
			source = &window->sources[which];
		}
		unlisted = group_mask(word, first, last) & ~source->blocks[word % WINDOW_WORDS];
		if (unlisted)
			return word * GROUP_BLOCKS + bits_below_lowest(unlisted);
	}
	return last + 1;
}

static __always_inline bool lists(const struct window_source *source, __u64 block)
{
	return source->blocks[block / GROUP_BLOCKS % WINDOW_WORDS] >> block % GROUP_BLOCKS & 1;
}

/* The daemon gets all that is unlisted in the first block's word at once, however scattered. */
static __always_inline int pass_unlisted(struct request *req, const struct window *window,
					 __u64 first, __u64 last)
{
	__u64 word = first / GROUP_BLOCKS, unlisted = group_mask(word, first, last);

	for (int i = 0; i < WINDOW_SOURCES; i++)
		unlisted &= ~window->sources[i].blocks[word % WINDOW_WORDS];
	split_at(req, word * GROUP_BLOCKS + bits_up_to_highest(unlisted));
	return FUSE_BPF_PASS;
}

static __always_inline int answer_from_source(struct request *req, struct window *window,
					      bool which, __u64 first, __u64 last)
{
	const struct data_key *content = &window->sources[which].data;
	__u64 end = find_run_end(req, window, which, first, last);
	struct data *data;

	if (end <= last) {
		if (!split_at(req, end))
			return FUSE_BPF_PASS;
		if (window->splits < WINDOW_MAX_SPLITS)
			window->splits++;
	}
	note_use(content);
	data = bpf_map_lookup_elem(&contents, content);
	return data ? reply_backing(req, data) : FUSE_BPF_PASS;
}

/* A reply has one backing file, so a read is answered as far as its first block's source goes. */
static __noinline int answer_from_windows(struct request *req)
{
	__u64 first = req->offset >> WINDOW_BLOCK_SHIFT;
	struct window *window;
	__u64 last;

	if (!READ_ONCE(req->connection->windows) || !req->size)
		return FUSE_BPF_PASS;
	window = find_window(req, first / GROUP_BLOCKS);
	if (!window)
		return FUSE_BPF_PASS;
	if (ends_before(window, req->offset + req->size))
		req->size = window->file_size - min(window->file_size, req->offset);
	if (!req->size)
		return FUSE_BPF_REPLY;
	last = (req->offset + req->size - 1) >> WINDOW_BLOCK_SHIFT;
	if (last / GROUP_BLOCKS - first / GROUP_BLOCKS >= READ_MAX_WORDS)
		return FUSE_BPF_PASS;
	if (lists(&window->sources[0], first))
		return answer_from_source(req, window, 0, first, last);
	if (lists(&window->sources[1], first))
		return answer_from_source(req, window, 1, first, last);
	return pass_unlisted(req, window, first, last);
}

#endif
