// SPDX-License-Identifier: Apache-2.0
#include "fuse/target.h"

#include <linux/fuse.h>
#include <linux/limits.h>
#include <string.h>

#include "base/cleanup.h"

/* The requests that change something, how many names each has, and where in its arguments. */
static const struct layout {
	bool changes;
	uint8_t names, start;
} layouts[] = {
	[FUSE_MKNOD] = { true, 1, sizeof(struct fuse_mknod_in) },
	[FUSE_MKDIR] = { true, 1, sizeof(struct fuse_mkdir_in) },
	[FUSE_CREATE] = { true, 1, sizeof(struct fuse_create_in) },
	[FUSE_LINK] = { true, 1, sizeof(struct fuse_link_in) },
	[FUSE_SYMLINK] = { true, 1, 0 },
	[FUSE_UNLINK] = { true, 1, 0 },
	[FUSE_RMDIR] = { true, 1, 0 },
	[FUSE_RENAME] = { true, 2, sizeof(struct fuse_rename_in) },
	[FUSE_RENAME2] = { true, 2, sizeof(struct fuse_rename2_in) },
	[FUSE_WRITE] = { true, 0, 0 },
	[FUSE_SETATTR] = { true, 0, 0 },
	[FUSE_FALLOCATE] = { true, 0, 0 },
	[FUSE_SETXATTR] = { true, 0, 0 },
	[FUSE_REMOVEXATTR] = { true, 0, 0 },
};

bool target_changes(uint32_t opcode)
{
	return opcode < ARRAY_SIZE(layouts) && layouts[opcode].changes;
}

struct target target_of(const void *request, size_t size)
{
	const struct fuse_in_header *header = request;
	const char *arguments = (const char *)(header + 1), *end = (const char *)header + size;
	struct target target = { .nodes[0] = header->nodeid };
	const struct layout *layout;
	const char *name;

	if (!target_changes(header->opcode))
		return (struct target){ 0 };
	layout = &layouts[header->opcode];
	name = arguments + layout->start;
	for (unsigned int i = 0; i < layout->names; i++, name += strlen(name) + 1) {
		if (name >= end || strnlen(name, end - name) > NAME_MAX)
			return (struct target){ 0 };
		target.names[i] = name;
	}
	/* Their arguments start with the other directory, or with the file. */
	if (layout->names == 2 || header->opcode == FUSE_LINK)
		memcpy(&target.nodes[1], arguments, sizeof(target.nodes[1]));
	return target;
}
