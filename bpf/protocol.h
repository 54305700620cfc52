/* SPDX-License-Identifier: GPL-2.0 OR Apache-2.0 */
/* What the kernel patches add to the FUSE protocol. No system's <linux/fuse.h> has these. */
#ifndef FUSEBPF_PROTOCOL_H
#define FUSEBPF_PROTOCOL_H

#include <linux/types.h>

/* Of flags2 in INIT */
#define INIT_SOLE_CLIENT (1U << 28)
#define INIT_NO_ATIME (1U << 29)
#define INIT_ATTR_HINTS (1U << 30)
#define INIT_TIMED_SYNCFS (1U << 31)

#define OPEN_ASKS_AT_MMAP (1U << 15)

/* Of the flags in struct fuse_attr. With ATTR_NO_OPEN, the upper half has an open's flags. */
#define ATTR_NO_ACL (1U << 14)
#define ATTR_NO_OPEN (1U << 15)
#define ATTR_OPEN_SHIFT 16

#define OPCODE_MMAP 63
#define MMAP_IS_SHARED (1U << 0)

struct mmap_request {
	__u64 fh;
	__u32 flags;
	__u32 padding;
};

struct mmap_reply {
	__s32 backing_id; /* 0 for the file's own pages */
	__u32 padding;
};

#endif
