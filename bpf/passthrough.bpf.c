// SPDX-License-Identifier: GPL-2.0
/* Count the calls on passthrough files, which make no request. It refuses nothing. */
#include <linux/magic.h>
#include <linux/stat.h>

#include "meter.h"
#include <bpf/bpf_core_read.h>

char LICENSE[] SEC("license") = "GPL";

#define ALLOW 1
#define MAY_READ 4

struct super_block {
	__u32 s_dev;
	unsigned long s_magic;
} __attribute__((preserve_access_index));

struct inode {
	unsigned short i_mode;
	struct super_block *i_sb;
} __attribute__((preserve_access_index));

struct file {
	struct inode *f_inode;
	void *private_data;
} __attribute__((preserve_access_index));

struct fuse_file {
	struct file *passthrough;
} __attribute__((preserve_access_index));

/* This sees every file of every caller below the cgroup, so the cheapest tests come first. */
static __always_inline struct fusebpf_usage *usage_through(const struct file *file)
{
	const struct super_block *sb = file->f_inode->i_sb;
	const struct fuse_file *opened;
	__u64 mount;

	if (sb->s_magic != FUSE_SUPER_MAGIC || !S_ISREG(file->f_inode->i_mode))
		return NULL;
	opened = file->private_data;
	if (!BPF_CORE_READ(opened, passthrough))
		return NULL;
	mount = mount_of(sb->s_dev);
	return mount ? usage_of(bpf_get_current_cgroup_id(), mount) : NULL;
}

SEC("lsm_cgroup/file_permission")
int meter_read(__u64 *args)
{
	struct fusebpf_usage *row =
		args[1] & MAY_READ ? usage_through((const struct file *)args[0]) : NULL;

	if (row)
		COUNT(row->passthrough_reads, 1);
	return ALLOW;
}

SEC("lsm_cgroup/mmap_file")
int meter_map(__u64 *args)
{
	const struct file *file = (const struct file *)args[0];
	struct fusebpf_usage *row = file ? usage_through(file) : NULL;

	if (row)
		COUNT(row->passthrough_maps, 1);
	return ALLOW;
}
