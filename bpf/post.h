/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Putting a change into an outbox's ring. Its place there is reserved under the lock, so the ring
 * has the changes in the order in which the grants did. Its names and data are copied afterwards.
 */
#ifndef FUSEBPF_POST_H
#define FUSEBPF_POST_H

#include "post_names.h"

/* A change whose daemon is slower than its caller would otherwise outlast umount(2). */
static __always_inline int delay_unmount(struct outbox *box)
{
	void *ring = bpf_map_lookup_elem(&outbox_rings, &box->key);

	if (ring && box->credit->delays_unmount && bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA))
		return -EAGAIN;
	return FUSE_BPF_PASS;
}

/* By the daemon's clock, or a later change could get an earlier time. */
static __always_inline __u64 time_of_change(struct outbox *box)
{
	__u64 coarse = bpf_fuse_time(box->ctx);

	if (!box->credit->has_fine_clock)
		return coarse;
	/* Only TAI can be read here, and that is whole seconds ahead. */
	return coarse + (bpf_ktime_get_tai_ns() - coarse) % NS_PER_SECOND;
}

static __always_inline int take_change(struct outbox *box, struct post *post)
{
	switch (post->opcode) {
	case FUSE_WRITE:
		return take_write(box, post);
	case FUSE_SETATTR:
		return take_setattr(box, post);
	case FUSE_RELEASE:
		return take_release(box, post);
	case FUSE_FORGET:
		return take_forget(box, post);
	case FUSE_LINK:
		return take_link(box, post);
	case FUSE_UNLINK:
	case FUSE_RMDIR:
		return take_removal(box, post);
	case FUSE_RENAME:
	case FUSE_RENAME2:
		return take_rename(box, post);
	default:
		return take_create(box, post);
	}
}

struct copying {
	struct fuse_bpf_ctx *ctx;
	struct bpf_dynptr *record;
	__u32 arg, done, left; /* the last is a multiple of POST_ALIGN */
	__u32 at; /* in the record */
};

/* The verifier wants a constant size for each piece. */
static __always_inline long copy_piece(struct copying *copying, __u32 size)
{
	void *piece = bpf_dynptr_data(copying->record, copying->at, size);

	if (!piece)
		return LOOP_STOP;
	bpf_fuse_arg_read(copying->ctx, copying->arg, copying->done, piece, size);
	copying->at += size;
	copying->done += size;
	copying->left -= size;
	return copying->left ? LOOP_NEXT : LOOP_STOP;
}

#define PIECE_STEP 8
#define MAX_PIECES 4096

static long copy_next(__u32 index, void *context)
{
	const __u32 small = POST_ALIGN * PIECE_STEP, medium = small * PIECE_STEP;
	const __u32 large = medium * PIECE_STEP;
	struct copying *copying = context;

	(void)index;
	if (copying->left >= large)
		return copy_piece(copying, large);
	if (copying->left >= medium)
		return copy_piece(copying, medium);
	if (copying->left >= small)
		return copy_piece(copying, small);
	return copy_piece(copying, POST_ALIGN);
}

static __noinline void copy_argument(struct fuse_bpf_ctx *ctx, struct bpf_dynptr *record, __u32 arg,
				     __u32 size, __u32 at)
{
	struct copying copying = { ctx, record, arg, 0, post_align(size), at };

	if (size)
		bpf_loop(MAX_PIECES, copy_next, &copying, 0);
}

static __noinline int post_request(struct outbox *box, __u32 opcode)
{
	/* Names and data follow a request's structure, if it has one. */
	__u32 first = opcode != FUSE_SYMLINK && opcode != FUSE_UNLINK && opcode != FUSE_RMDIR;
	void *ring = bpf_map_lookup_elem(&outbox_rings, &box->key);
	struct fuse_bpf_ctx *ctx = box->ctx;
	const __u32 sizes[] = { ctx->in_size[0], ctx->in_size[1], ctx->in_size[2] };
	__u32 size = first ? sizes[1] : sizes[0], second_size = first ? sizes[2] : sizes[1];
	int ret = FUSE_BPF_PASS;
	struct bpf_dynptr record;
	struct post *post;

	if (!ring || size + second_size > box->credit->max_post || !outbox_lock(box->credit))
		return FUSE_BPF_PASS;
	if (!box->credit->is_open || box->grant->id != ctx->nodeid ||
	    !grant_has(box->grant, GRANT_ATTRS)) {
		outbox_unlock(box);
		return FUSE_BPF_PASS;
	}
	bpf_ringbuf_reserve_dynptr(ring, sizeof(*post) + post_align(size) + post_align(second_size),
				   0, &record);
	post = bpf_dynptr_data(&record, 0, sizeof(*post));
	if (post) {
		__builtin_memset(post, 0, sizeof(*post));
		post->opcode = opcode;
		post->node = ctx->nodeid;
		post->time = time_of_change(box);
		post->sizes[0] = size;
		post->sizes[1] = second_size;
		ret = take_change(box, post);
	}
	outbox_unlock(box);
	if (ret != FUSE_BPF_REPLY) {
		bpf_ringbuf_discard_dynptr(&record, 0);
		return FUSE_BPF_PASS;
	}
	copy_argument(ctx, &record, first, size, sizeof(*post));
	copy_argument(ctx, &record, first + 1, second_size, sizeof(*post) + post_align(size));
	bpf_ringbuf_submit_dynptr(&record, 0);
	return FUSE_BPF_REPLY;
}

#endif
