// SPDX-License-Identifier: Apache-2.0
/* Published nodes: attributes in the form of the reply. */
#include <errno.h>

#include "bpf/protocol.h"
#include "hash.h"
#include "sized.h"
#include "state.h"

#define NODE_FLAGS \
	(FUSEBPF_OPEN | FUSEBPF_DIRECT_IO | FUSEBPF_BTIME | FUSEBPF_SKIP_OPEN | FUSEBPF_MAP)

/* NOLINTBEGIN(misc-redundant-expression) */
static_assert(FUSEBPF_OPEN == NODE_OPEN && FUSEBPF_BTIME == NODE_BTIME,
	      "the program has the same flags");
/* NOLINTEND(misc-redundant-expression) */

static bool may_have_acl(const struct fusebpf_node *node)
{
	return node->xattr_filter &&
	       (node->xattr_filter & (fusebpf_xattr_bit("system.posix_acl_access") |
				      fusebpf_xattr_bit("system.posix_acl_default")));
}

/* The flags of its attributes, which also hold those of its opens. */
static uint32_t hints_of(const struct fusebpf_node *node)
{
	uint32_t hints = may_have_acl(node) ? 0 : ATTR_NO_ACL;
	uint32_t open_flags = FOPEN_KEEP_CACHE | FOPEN_NOFLUSH;

	if (!(node->flags & FUSEBPF_OPEN))
		return hints;
	if (node->flags & FUSEBPF_DIRECT_IO)
		open_flags |= FOPEN_DIRECT_IO;
	if (node->flags & FUSEBPF_MAP)
		open_flags |= OPEN_ASKS_AT_MMAP;
	if (node->flags & FUSEBPF_SKIP_OPEN)
		hints |= ATTR_NO_OPEN;
	return hints | open_flags << ATTR_OPEN_SHIFT;
}

struct fuse_attr attr_of(const struct stat *st)
{
	return (struct fuse_attr){
		.ino = st->st_ino,
		.size = st->st_size,
		.blocks = st->st_blocks,
		.atime = st->st_atim.tv_sec,
		.mtime = st->st_mtim.tv_sec,
		.ctime = st->st_ctim.tv_sec,
		.atimensec = st->st_atim.tv_nsec,
		.mtimensec = st->st_mtim.tv_nsec,
		.ctimensec = st->st_ctim.tv_nsec,
		.mode = st->st_mode,
		.nlink = st->st_nlink,
		.uid = st->st_uid,
		.gid = st->st_gid,
		.rdev = st->st_rdev,
		.blksize = st->st_blksize,
	};
}

static struct node value_of(uint64_t id, const struct fusebpf_node *node, uint32_t timeout)
{
	struct node value = {
		.entry.nodeid = id,
		.entry.entry_valid = timeout,
		.entry.attr_valid = timeout,
		.entry.attr = attr_of(&node->attr),
		.data = { node->data.space, node->data.object },
		.xattr_filter = node->xattr_filter,
		.flags = node->flags & (NODE_OPEN | NODE_BTIME),
	};

	value.entry.attr.flags = hints_of(node);
	if (node->flags & FUSEBPF_BTIME) {
		value.btime = node->btime.tv_sec;
		value.btimensec = node->btime.tv_nsec;
	}
	return value;
}

int fusebpf_publish_node(struct fusebpf *fb, uint64_t id, const struct fusebpf_node *node)
{
	struct node value;

	if (!id || !is_understood(node) || (node->flags & ~NODE_FLAGS))
		return -EINVAL;
	if (!fb)
		return -EOPNOTSUPP;
	value = value_of(id, node, fb->timeout);
	return facts_publish(&fb->nodes, &(struct node_key){ id }, &value,
			     XXH64(&value, sizeof(value), 0));
}

void fusebpf_drop_nodes(struct fusebpf *fb, uint64_t first, uint64_t last)
{
	if (!fb || first > last)
		return;
	names_drop(fb, first, last);
	facts_drop(&fb->dirents, first, last);
	facts_drop(&fb->nodes, first, last);
	facts_drop(&fb->xattrs, first, last);
}
