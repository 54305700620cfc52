// SPDX-License-Identifier: GPL-2.0
/*
 * The name "fuse" is taken, so the module is mounted as "fusebpf".  But mount
 * tables, security policies and the tools that skip FUSE mounts all go by a
 * superblock's type.  So "fusebpf" only hands each new mount to a type named
 * "fuse", which is not registered.
 */

#include "fs_type.h"

#include <linux/fs_context.h>
#include <linux/module.h>

static struct file_system_type *fuse_type;

static int fusebpf_init_fs_context(struct fs_context *fsc)
{
	/* Both types have this module as their owner, so the reference holds */
	fsc->fs_type = fuse_type;

	return fuse_type->init_fs_context(fsc);
}

static struct file_system_type fusebpf_type = {
	.owner		 = THIS_MODULE,
	.name		 = "fusebpf",
	.init_fs_context = fusebpf_init_fs_context,
};
MODULE_ALIAS_FS("fusebpf");

int fusebpf_register(struct file_system_type *type)
{
	fuse_type = type;
	fusebpf_type.fs_flags = type->fs_flags;
	fusebpf_type.parameters = type->parameters;

	return register_filesystem(&fusebpf_type);
}

void fusebpf_unregister(struct file_system_type *type)
{
	unregister_filesystem(&fusebpf_type);
}
