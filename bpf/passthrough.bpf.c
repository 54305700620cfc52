// SPDX-License-Identifier: GPL-2.0
/* Count the calls on passthrough files, which make no request. It refuses nothing. */
#include <linux/magic.h>
#include <linux/stat.h>

#include "meter.h"
#include <bpf/bpf_core_read.h>

char LICENSE[] SEC("license") = "GPL";

#define ALLOW 1
#define MAY_READ 4

struct module {
	char name[56];
} __attribute__((preserve_access_index));

struct file_system_type {
	struct module *owner;
} __attribute__((preserve_access_index));

struct super_block {
	struct file_system_type *s_type;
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

/* The module's own copy of that */
struct fusebpf_file {
	struct file *passthrough;
} __attribute__((preserve_access_index));

static __always_inline bool is_of_module(const struct super_block *sb)
{
	const struct module *owner = BPF_CORE_READ(sb, s_type, owner);
	char name[sizeof("fusebpf")];

	return !bpf_core_read(name, sizeof(name), &owner->name) &&
	       !bpf_strncmp(name, sizeof(name), "fusebpf");
}

static __always_inline bool is_passed_through(const struct super_block *sb, const void *opened)
{
	if (bpf_core_type_exists(struct fusebpf_file) && is_of_module(sb))
		return BPF_CORE_READ((struct fusebpf_file *)opened, passthrough);
	return BPF_CORE_READ((struct fuse_file *)opened, passthrough);
}

/* This sees every file of every caller below the cgroup, so the cheapest tests come first. */
static __always_inline struct fusebpf_usage *usage_through(const struct file *file)
{
	const struct super_block *sb = file->f_inode->i_sb;
	__u64 mount;

	if (sb->s_magic != FUSE_SUPER_MAGIC || !S_ISREG(file->f_inode->i_mode))
		return NULL;
	mount = mount_of(sb->s_dev);
	if (!mount || !is_passed_through(sb, file->private_data))
		return NULL;
	return usage_of(bpf_get_current_cgroup_id(), mount);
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
