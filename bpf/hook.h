/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The kernel's FUSE hook, as the program sees it. Offsets are relocated against the running
 * kernel, so the build needs no header of a patched one.
 */
#ifndef FUSEBPF_HOOK_H
#define FUSEBPF_HOOK_H

#include <linux/bpf.h>
#include <linux/types.h>
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "protocol.h"

/* A program returns one of these, or a negative errno value as its reply. */
#define FUSE_BPF_PASS 0
#define FUSE_BPF_REPLY 1

struct fuse_bpf_ctx {
	__u64 nodeid;
	__u64 cookie;
	__u32 opcode;
	__u32 in_numargs;
	__u32 in_size[3];
	__u32 out_size[2];
} __attribute__((preserve_access_index));

struct fuse_bpf_ops {
	int (*request)(struct fuse_bpf_ctx *ctx);
	int dev_fd;
	__u64 cookie;
} __attribute__((preserve_access_index));

/* The value of a struct_ops map */
struct bpf_struct_ops_fuse_bpf_ops {
	struct fuse_bpf_ops data;
} __attribute__((preserve_access_index));

/* Copies what the argument has, zeroes the rest of @buf, and returns the bytes copied. */
extern int bpf_fuse_arg_read(struct fuse_bpf_ctx *ctx, __u32 arg, __u32 offset, void *buf,
			     __u32 buf__sz) __ksym;
/* Appends. The kernel zeroes what a reply leaves unwritten of an argument of fixed size. */
extern int bpf_fuse_reply_write(struct fuse_bpf_ctx *ctx, __u32 arg, const void *buf,
				__u32 buf__sz) __ksym;
/* Ends the reply with a range of a backing file, which is read once the program has returned. */
extern int bpf_fuse_reply_backing(struct fuse_bpf_ctx *ctx, __u32 backing_id, __u64 pos,
				  __u32 size) __ksym;
/* Lowers the size of a direct READ, answered or not. The kernel asks again for the rest. */
extern int bpf_fuse_read_split(struct fuse_bpf_ctx *ctx, __u32 size) __ksym;
/* The uid, above the gid, that the daemon would be told of. Either is all ones if there is none. */
extern __u64 bpf_fuse_caller(struct fuse_bpf_ctx *ctx) __ksym;
/* In nanoseconds, from the clock that stamps inodes. */
extern __u64 bpf_fuse_time(struct fuse_bpf_ctx *ctx) __ksym;

/* FUSE_STATX is newer than Debian 12's <linux/fuse.h>. */
#define OPCODE_STATX 52

struct statx_reply_time {
	__s64 sec;
	__u32 nsec;
	__u32 reserved;
};

/* struct fuse_statx_out, as far as its last member that is not zero. */
struct statx_reply {
	__u64 attr_valid;
	__u32 attr_valid_nsec;
	__u32 flags;
	__u64 spare[2];
	__u32 mask;
	__u32 blksize;
	__u64 attributes;
	__u32 nlink;
	__u32 uid;
	__u32 gid;
	__u16 mode;
	__u16 padding;
	__u64 ino;
	__u64 size;
	__u64 blocks;
	__u64 attributes_mask;
	struct statx_reply_time atime, btime, ctime, mtime;
	__u32 rdev_major;
	__u32 rdev_minor;
};

#endif
