/* SPDX-License-Identifier: GPL-2.0 */
/* Answers from an outbox's grants, which have every posted change in effect. */
#ifndef FUSEBPF_ANSWER_GRANTED_H
#define FUSEBPF_ANSWER_GRANTED_H

#include <linux/fcntl.h>

#include "answer_attrs.h"
#include "answer_names.h"
#include "grants.h"

/* Besides the verdicts: no post can have changed the answer, so what is published may give it. */
#define NOT_GRANTED 2

static __always_inline int reply_to(struct outbox *box, __u32 arg, const void *buf, __u32 size)
{
	return bpf_fuse_reply_write(box->ctx, arg, buf, size) ? FUSE_BPF_PASS : FUSE_BPF_REPLY;
}

/* All of a struct fuse_attr_out, which is also how a struct fuse_entry_out ends. */
static __always_inline int reply_attr(struct outbox *box, const struct grant *grant)
{
	__u64 timeouts[2] = { timeout };

	reply_to(box, 0, timeouts, sizeof(timeouts));
	return reply_to(box, 0, &grant->attr, sizeof(grant->attr));
}

/* With no @child, the name is missing. */
static __always_inline int reply_entry(struct outbox *box, const struct grant *child)
{
	__u64 start[3] = { child ? child->id : 0, 0, timeout };
	int ret = reply_to(box, 0, start, sizeof(start));

	return child ? reply_attr(box, child) : ret;
}

/* A name that is found would count as a lookup, which only the daemon can note. */
static __noinline int granted_lookup(struct outbox *box)
{
	struct granted_name *name;
	struct place place;
	char start[3];

	if (!grant_has(box->grant, GRANT_NAMES) || box->ctx->in_size[0] > GRANTED_NAME_SIZE)
		return NOT_GRANTED;
	bpf_fuse_arg_read(box->ctx, 0, 0, start, sizeof(start));
	if (is_dot_or_dotdot(start) || !place_find(box, box->grant, 0, &place))
		return FUSE_BPF_PASS;
	if (place_is_absent(box, &place))
		return reply_entry(box, NULL);
	name = name_at(box->table, place.index);
	return name && !name->id ? NOT_GRANTED : FUSE_BPF_PASS;
}

static __noinline int granted_getxattr(struct outbox *box)
{
	char name[sizeof("security.capability")];

	bpf_fuse_arg_read(box->ctx, 1, 0, name, sizeof(name));
	if (starts_with(name, "security.capability", sizeof(name)) ||
	    STARTS_WITH(name, "system.posix_acl_") ||
	    (grant_has(box->grant, GRANT_NO_XATTRS) && is_common_xattr(name)))
		return -ENODATA;
	return FUSE_BPF_PASS;
}

static __always_inline int granted_open(struct outbox *box)
{
	struct fuse_open_out out = { .open_flags = FOPEN_KEEP_CACHE | FOPEN_NOFLUSH };
	struct fuse_open_in in;

	if (!read_header(box->ctx, &in, sizeof(in)) || (in.flags & (O_ACCMODE | O_TRUNC)))
		return FUSE_BPF_PASS;
	return reply_to(box, 0, &out, sizeof(out));
}

struct granted_listing {
	struct outbox *box;
	__u64 offset;
	__u32 room;
	__u32 entry_size; /* of what comes before each name */
	int verdict;
};

/* @text is padded with zeros, and has room for GRANTED_NAME_SIZE bytes or else for 8. */
static __always_inline long list_granted_name(struct granted_listing *listing,
					      const struct fuse_dirent *dirent, const void *text,
					      __u32 capacity)
{
	/* A part of an entry, to spare the stack. The node id 0 leaves the name to a LOOKUP. */
	__u64 zeros[4] = {};
	__u64 padded = FUSE_DIRENT_ALIGN(dirent->namelen);
	__u32 size = listing->entry_size + FUSE_NAME_OFFSET + padded;

	barrier_var(padded);
	if (padded > capacity || size > listing->room)
		return LOOP_STOP;
	if (listing->entry_size) {
		for (__u32 i = 0; i < sizeof(struct fuse_entry_out) / sizeof(zeros); i++)
			reply_to(listing->box, 0, zeros, sizeof(zeros));
	}
	reply_to(listing->box, 0, dirent, FUSE_NAME_OFFSET);
	bpf_fuse_reply_write(listing->box->ctx, 0, text, padded);
	listing->room -= size;
	listing->offset = dirent->off;
	listing->verdict = FUSE_BPF_REPLY;
	return LOOP_NEXT;
}

#define OFFSET_AFTER_DOTDOT 2

static long list_next_granted(__u32 step, void *context)
{
	struct granted_listing *listing = context;
	struct outbox *box = listing->box;
	struct granted_name *name;
	struct fuse_dirent dirent;
	int index;

	(void)step;
	if (listing->offset < OFFSET_AFTER_DOTDOT) {
		const char dots[sizeof(__u64)] = { '.', listing->offset ? '.' : 0 };

		dirent.ino = listing->offset ? box->grant->parent_ino : box->grant->attr.ino;
		dirent.off = dirent.namelen = listing->offset + 1;
		dirent.type = S_IFDIR >> 12;
		return list_granted_name(listing, &dirent, dots, sizeof(dots));
	}
	index = name_search(box->key, box->grant->first_name, listing->offset, true);
	if (!index)
		listing->verdict = FUSE_BPF_REPLY;
	name = index > 0 ? name_at(box->table, index) : NULL;
	if (!name || name->state == NAME_UNKNOWN)
		return LOOP_STOP;
	if (name->state == NAME_ABSENT) {
		listing->offset = name->offset;
		return LOOP_NEXT;
	}
	dirent.ino = name->ino;
	dirent.off = name->offset;
	dirent.namelen = name->length;
	dirent.type = name->type;
	return list_granted_name(listing, &dirent, name->text, sizeof(name->text));
}

static __noinline int granted_readdir(struct outbox *box, __u32 entry_size)
{
	struct granted_listing listing = { box, 0, box->ctx->out_size[0], entry_size,
					   FUSE_BPF_PASS };

	if (!grant_has(box->grant, GRANT_NAMES | GRANT_LISTING) ||
	    bpf_fuse_arg_read(box->ctx, 0, offsetof(struct fuse_read_in, offset), &listing.offset,
			      sizeof(listing.offset)) != sizeof(listing.offset))
		return FUSE_BPF_PASS;
	bpf_loop(LISTING_MAX_NAMES, list_next_granted, &listing, 0);
	return listing.verdict;
}

static __always_inline int answer_granted_locked(struct outbox *box, __u32 opcode)
{
	if (box->grant->id != box->ctx->nodeid)
		return FUSE_BPF_PASS;
	if (opcode == FUSE_LOOKUP)
		return granted_lookup(box);
	if (!grant_has(box->grant, GRANT_ATTRS))
		return FUSE_BPF_PASS;

	switch (opcode) {
	case FUSE_GETATTR:
		return reply_attr(box, box->grant);
	case FUSE_GETXATTR:
		return granted_getxattr(box);
	case FUSE_LISTXATTR:
		return grant_has(box->grant, GRANT_NO_XATTRS) ? FUSE_BPF_REPLY : FUSE_BPF_PASS;
	case FUSE_OPEN:
		return granted_open(box);
	case FUSE_FLUSH: /* a file that has lost a write has no grant */
		return FUSE_BPF_REPLY;
	case FUSE_READDIR:
	case FUSE_READDIRPLUS:
		return granted_readdir(box,
				       opcode == FUSE_READDIR ? 0 : sizeof(struct fuse_entry_out));
	default:
		return FUSE_BPF_PASS;
	}
}

static __noinline int answer_granted(struct outbox *box, __u32 opcode)
{
	int ret;

	if (!outbox_lock(box->credit))
		return FUSE_BPF_PASS;
	ret = answer_granted_locked(box, opcode);
	outbox_unlock(box);
	return ret;
}

#endif
