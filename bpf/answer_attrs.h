/* SPDX-License-Identifier: GPL-2.0 */
/* Answers about attributes and xattrs. */
#ifndef FUSEBPF_ANSWER_ATTRS_H
#define FUSEBPF_ANSWER_ATTRS_H

#include <linux/stat.h>

#include "request.h"

/* With timeouts in whole seconds, the end of a LOOKUP reply is a GETATTR reply. */
#define ATTR_OUT_OFFSET offsetof(struct fuse_entry_out, attr_valid)
static_assert(sizeof(struct fuse_entry_out) - ATTR_OUT_OFFSET == sizeof(struct fuse_attr_out),
	      "fuse_entry_out must end like fuse_attr_out");

static __always_inline int answer_getattr(struct request *req)
{
	struct node *node = find_node(req, req->node, ASPECT_ATTR);

	if (!node)
		return FUSE_BPF_PASS;
	return reply(req, (char *)&node->entry + ATTR_OUT_OFFSET, sizeof(struct fuse_attr_out));
}

static __noinline int answer_statx(struct request *req)
{
	struct node *node = find_node(req, req->node, ASPECT_ATTR);

	if (!node)
		return FUSE_BPF_PASS;

	const struct fuse_attr *attr = &node->entry.attr;
	struct statx_reply out = {
		.attr_valid = node->entry.attr_valid,
		.mask = STATX_BASIC_STATS | (node->flags & NODE_BTIME ? STATX_BTIME : 0),
		.blksize = attr->blksize,
		.nlink = attr->nlink,
		.uid = attr->uid,
		.gid = attr->gid,
		.mode = attr->mode,
		.ino = attr->ino,
		.size = attr->size,
		.blocks = attr->blocks,
		.atime = { .sec = attr->atime, .nsec = attr->atimensec },
		.btime = { .sec = node->btime, .nsec = node->btimensec },
		.ctime = { .sec = attr->ctime, .nsec = attr->ctimensec },
		.mtime = { .sec = attr->mtime, .nsec = attr->mtimensec },
		/* As the kernel's new_decode_dev() */
		.rdev_major = (attr->rdev >> 8) & 0xfff,
		.rdev_minor = (attr->rdev & 0xff) | ((attr->rdev >> 12) & 0xfff00),
	};

	return reply(req, &out, sizeof(out));
}

static __always_inline bool starts_with(const char *name, const char *prefix, __u32 length)
{
#pragma unroll
	for (__u32 i = 0; i < length; i++)
		if (name[i] != prefix[i])
			return false;
	return true;
}

#define STARTS_WITH(name, prefix) starts_with(name, prefix, sizeof(prefix) - 1)

/* In any other namespace, the daemon's answer may be "unsupported" rather than "missing". */
static __always_inline bool is_common_xattr(const char *name)
{
	return STARTS_WITH(name, "security.") || STARTS_WITH(name, "system.posix_acl_") ||
	       STARTS_WITH(name, "user.") || STARTS_WITH(name, "trusted.");
}

static __noinline int answer_xattr_name(struct request *req, __u64 filter)
{
	struct fuse_getxattr_in in;
	struct xattr_key key;
	struct xattr *xattr;

	key.node = req->node;
	if (bpf_fuse_arg_read(req->ctx, 1, 0, key.name, sizeof(key.name)) <= 0)
		return FUSE_BPF_PASS;
	if (!filter || !(filter & xattr_key_bit(&key)))
		return is_common_xattr(key.name) ? -ENODATA : FUSE_BPF_PASS;

	/* A name that was cut short has no terminator, so it equals no published key. */
	xattr = bpf_map_lookup_elem(&xattrs, &key);
	if (!xattr || !read_header(req->ctx, &in, sizeof(in)))
		return FUSE_BPF_PASS;
	if (!in.size)
		return reply(req, &xattr->size, sizeof(xattr->size));
	if (in.size < xattr->size)
		return -ERANGE;
	if (append(req->ctx, xattr->value, sizeof(xattr->value), 0, xattr->size))
		return FUSE_BPF_PASS;
	return FUSE_BPF_REPLY;
}

static __always_inline int answer_getxattr(struct request *req)
{
	struct node *node = find_node(req, req->node, ASPECT_ATTR);

	return node ? answer_xattr_name(req, node->xattr_filter) : FUSE_BPF_PASS;
}

/* An empty reply is both an empty list and, once the kernel has zeroed it, a size of 0. */
static __always_inline int answer_listxattr(struct request *req)
{
	struct node *node = find_node(req, req->node, ASPECT_ATTR);

	return node && !node->xattr_filter ? FUSE_BPF_REPLY : FUSE_BPF_PASS;
}

#endif
