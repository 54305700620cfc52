/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Taking changes of one node. The kernel has checked the caller's rights, and holds the node's lock.
 *
 * Here and in post_names.h, a function runs under the outbox's lock. It either passes and changes
 * nothing, or replies, brings the grants up to date and describes the change in @post.
 */
#ifndef FUSEBPF_POST_INODES_H
#define FUSEBPF_POST_INODES_H

#include "answer_granted.h"

#define NS_PER_SECOND 1000000000ULL
/* Every store has the times from 1970 up to this. */
#define MAX_SECONDS 0x7fffffffULL
#define SECTOR_SIZE 512
#define PERMISSION_BITS 07777

static __always_inline void set_time(uint64_t *seconds, uint32_t *nanoseconds, __u64 time)
{
	*seconds = time / NS_PER_SECOND;
	*nanoseconds = time % NS_PER_SECOND;
}

static __always_inline void stamp_ctime(struct grant *grant, __u64 time)
{
	set_time(&grant->attr.ctime, &grant->attr.ctimensec, time);
}

static __always_inline void stamp_mtime(struct grant *grant, __u64 time)
{
	set_time(&grant->attr.mtime, &grant->attr.mtimensec, time);
	stamp_ctime(grant, time);
}

/* The last check of a change, since it takes the credit if there is enough. */
static __always_inline bool spend(struct outbox *box, struct post *post, __u32 bytes)
{
	__u32 inodes = post_inode_cost(post->opcode);
	struct credit *credit = box->credit;

	if (credit->spent_bytes + bytes > credit->max_bytes ||
	    credit->spent_inodes + inodes > credit->max_inodes)
		return false;
	credit->spent_bytes += bytes;
	credit->spent_inodes += inodes;
	post->cost = bytes;
	return true;
}

static __always_inline __u64 whole_blocks(__u64 size)
{
	return (size + POST_BLOCK - 1) & ~(POST_BLOCK - 1ULL);
}

static __always_inline __u64 sectors_of(struct outbox *box, __u64 size)
{
	__u64 rest = box->credit->block_size - 1;

	return ((size + rest) & ~rest) / SECTOR_SIZE;
}

/* A write that leaves a hole is passed, since only the store knows what blocks that takes. */
static __noinline int take_write(struct outbox *box, struct post *post)
{
	struct fuse_attr *attr = &box->grant->attr;
	struct fuse_write_out out = {};
	struct fuse_write_in in;
	__u64 size;

	if (!read_header(box->ctx, &in, sizeof(in)) || in.size != post->sizes[0] ||
	    (in.write_flags & (FUSE_WRITE_CACHE | FUSE_WRITE_LOCKOWNER)) ||
	    in.offset > attr->size || attr->atime > MAX_SECONDS)
		return FUSE_BPF_PASS;
	size = max(attr->size, in.offset + in.size);
	if (size > box->credit->max_file_size ||
	    !spend(box, post,
		   max(whole_blocks(size) - whole_blocks(attr->size), size - attr->size)))
		return FUSE_BPF_PASS;
	attr->blocks += sectors_of(box, size) - sectors_of(box, attr->size);
	attr->size = size;
	stamp_mtime(box->grant, post->time);
	post->atime = attr->atime * NS_PER_SECOND + attr->atimensec;
	post->flags = in.flags;
	post->handle = in.fh;
	post->offset = in.offset;
	out.size = in.size;
	return reply_to(box, 0, &out, sizeof(out));
}

#define POSTED_ATTRS (FATTR_MODE | FATTR_UID | FATTR_GID | FATTR_ATIME | FATTR_MTIME)
/* A granted node has no set-id bits to clear. */
#define IGNORED_ATTRS (FATTR_ATIME_NOW | FATTR_MTIME_NOW | FATTR_FH | FATTR_KILL_SUIDGID)

static __noinline int take_setattr(struct outbox *box, struct post *post)
{
	struct fuse_attr *attr = &box->grant->attr;
	struct fuse_setattr_in in;

	if (!read_header(box->ctx, &in, sizeof(in)) || !(in.valid & POSTED_ATTRS) ||
	    (in.valid & ~(POSTED_ATTRS | IGNORED_ATTRS)) || (in.mode & (S_ISUID | S_ISGID)) ||
	    in.atime > MAX_SECONDS || in.mtime > MAX_SECONDS)
		return FUSE_BPF_PASS;
	post->flags = in.valid & POSTED_ATTRS;
	post->mode = in.mode;
	post->uid = in.uid;
	post->gid = in.gid;
	post->atime =
		in.valid & FATTR_ATIME_NOW ? post->time : in.atime * NS_PER_SECOND + in.atimensec;
	post->mtime =
		in.valid & FATTR_MTIME_NOW ? post->time : in.mtime * NS_PER_SECOND + in.mtimensec;
	if (in.valid & FATTR_MODE)
		attr->mode = (attr->mode & S_IFMT) | (in.mode & PERMISSION_BITS);
	if (in.valid & FATTR_UID)
		attr->uid = in.uid;
	if (in.valid & FATTR_GID)
		attr->gid = in.gid;
	if (in.valid & FATTR_ATIME)
		set_time(&attr->atime, &attr->atimensec, post->atime);
	if (in.valid & FATTR_MTIME)
		set_time(&attr->mtime, &attr->mtimensec, post->mtime);
	stamp_ctime(box->grant, post->time);
	return reply_attr(box, box->grant);
}

static __noinline int take_release(struct outbox *box, struct post *post)
{
	struct fuse_release_in in;

	if (!read_header(box->ctx, &in, sizeof(in)) ||
	    (in.release_flags & FUSE_RELEASE_FLOCK_UNLOCK))
		return FUSE_BPF_PASS;
	post->handle = in.fh;
	return FUSE_BPF_REPLY;
}

/* The kernel offers this only for a node that it has seen deleted. */
static __noinline int take_forget(struct outbox *box, struct post *post)
{
	if (box->grant->attr.nlink || !read_header(box->ctx, &post->offset, sizeof(post->offset)))
		return FUSE_BPF_PASS;
	box->grant->id = 0;
	return FUSE_BPF_REPLY;
}

#endif
