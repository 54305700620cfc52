/* SPDX-License-Identifier: GPL-2.0 OR Apache-2.0 */
/* What the program fusebpf_offsets() tells libfusebpf about the running kernel. */
#ifndef FUSEBPF_OFFSETS_H
#define FUSEBPF_OFFSETS_H

#include <linux/types.h>

/* Where the members of struct fuse_bpf_ops are in the value of a struct_ops map */
struct ops_offsets {
	__u32 request;
	__u32 dev_fd;
	__u32 cookie;
};

#endif
